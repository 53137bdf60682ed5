"""Say whether two sides computed the same, up to rounding."""
