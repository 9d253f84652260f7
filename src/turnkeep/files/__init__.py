"""File checkpoints, file rewinds, and what the model has read."""
