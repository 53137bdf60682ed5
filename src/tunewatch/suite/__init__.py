"""Find and select cases, and read the configuration."""
