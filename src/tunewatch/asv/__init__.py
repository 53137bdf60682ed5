"""The asv plugin: it serves asv's commands from the engine, and writes asv's files."""
