"""peft's methods of fine-tuning, on a whole model."""
