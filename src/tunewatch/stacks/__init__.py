"""Overlays, and the project's code at each commit."""
