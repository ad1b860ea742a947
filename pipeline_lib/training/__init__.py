"""The one training loop, its checkpoints, and the data it draws from."""
