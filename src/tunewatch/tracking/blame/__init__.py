"""Trace a change to its package, release, commit and operators."""
