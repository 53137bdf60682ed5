"""Run a user's training script, alone or in turns with its other side."""
