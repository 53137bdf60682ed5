"""Get cases measured."""
