"""The functions that `tunewatch` exports and the commands call, and their results."""
