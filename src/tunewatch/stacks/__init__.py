"""Releases, resolution, overlays, and the project's code at each commit."""
