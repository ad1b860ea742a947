"""The crossview command."""
