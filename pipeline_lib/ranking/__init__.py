"""The order of a take's cameras at every second."""
