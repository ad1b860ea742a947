"""Small data sets, videos and models for the tests, built on the spot."""
