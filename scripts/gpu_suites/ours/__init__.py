"""Measured by tunewatch."""
