"""Versioned tables and feature shards, atomic writes, and the store of costly work."""
