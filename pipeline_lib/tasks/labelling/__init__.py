"""The `labelling` task: every moment of a take gets a step, or none."""
