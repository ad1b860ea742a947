"""Aligning video features with step names, which gives the grounding models their input."""
