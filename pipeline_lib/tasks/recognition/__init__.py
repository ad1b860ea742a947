"""Keystep recognition: which step does a trimmed clip show?"""
