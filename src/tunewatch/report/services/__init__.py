"""Post results to other services."""
