"""Show results to people and to programs."""
