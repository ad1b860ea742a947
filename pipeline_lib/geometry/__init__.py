"""Camera poses: conventions, interpolation, and the geometry of one take."""
