"""One file per family of workloads. Each builds a `Step`."""
