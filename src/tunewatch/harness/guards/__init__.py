"""Keep a watched script from changing the user's files, and from sending anything away."""
