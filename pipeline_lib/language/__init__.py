"""Captions and text embeddings."""
