"""Plain data, and facts about this machine. Nothing here imports torch."""
