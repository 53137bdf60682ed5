"""The built-in benchmarks. Heavy imports wait until `build`, so discovery stays quick."""
