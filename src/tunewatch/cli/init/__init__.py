"""`tunewatch init`: set a repository up, and overwrite nothing."""
