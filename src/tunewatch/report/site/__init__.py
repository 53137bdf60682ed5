"""The dashboard's data. docs/dashboard.md describes the files."""
