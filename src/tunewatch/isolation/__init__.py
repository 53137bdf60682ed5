"""Run a user's code so that it changes no file of theirs and sends nothing away."""
