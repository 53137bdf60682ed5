"""One file per quantity. Each meter takes a `Call` and returns measurements."""
