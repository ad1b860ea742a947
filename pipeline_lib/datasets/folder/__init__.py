"""The folder layout, for recordings of your own. docs/your-recordings.md describes it."""
