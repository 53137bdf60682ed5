"""The workloads, with one file for each family. Each builds a `Step`."""
