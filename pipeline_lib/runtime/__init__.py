"""What every layer needs from the machine: errors, progress, workers, devices, model files."""
