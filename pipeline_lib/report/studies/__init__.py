"""The paper's tables and figures, from experiments over several seeds."""
