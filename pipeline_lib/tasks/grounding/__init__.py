"""Keystep grounding: when, in a video, does a named step happen?"""
