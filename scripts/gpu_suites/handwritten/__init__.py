"""Measured by asv alone."""
