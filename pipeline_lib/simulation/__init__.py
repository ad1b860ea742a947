"""The demo world: a seeded 3D room, filmed and saved in the Ego-Exo4D layout."""
