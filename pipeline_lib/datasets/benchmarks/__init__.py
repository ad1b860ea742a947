"""Public benchmarks, read from the copies that users have."""
