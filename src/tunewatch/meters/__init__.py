"""The meters, with one file for each quantity. Each takes a `Call` and returns measurements."""
