"""Try a model's modules one by one, in passes that leave no trace on its training."""
