"""Rows of features for each video, from a backbone or from ready-made files."""
