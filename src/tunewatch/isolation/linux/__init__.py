"""The calls of Linux that isolation needs, and that Python does not offer."""
