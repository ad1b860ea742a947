"""Subsets, intervals and the scores table."""
