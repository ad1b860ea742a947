"""Finding the steps of an activity without labels."""
