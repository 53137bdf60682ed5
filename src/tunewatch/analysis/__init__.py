"""Pure functions over records and measurements."""
