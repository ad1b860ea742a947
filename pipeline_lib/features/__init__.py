"""One vector per second of video, from a backbone or from ready-made files."""
