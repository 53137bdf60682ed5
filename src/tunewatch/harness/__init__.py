"""Turn a step into a record and into asv methods."""
