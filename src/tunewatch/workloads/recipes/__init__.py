"""Fine-tuning as people run it: with the Trainer, TRL or accelerate, at their own defaults."""
