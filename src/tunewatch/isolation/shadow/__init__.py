"""The shadow: copy on write for hosts that forbid namespaces."""
