"""Let a run download, and keep it from sending to any server that it did not start."""
