"""Time cases in pairs of processes: one scheduler, its goals, and a sampler for steps."""
