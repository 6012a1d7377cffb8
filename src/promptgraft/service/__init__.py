"""Many prompts that stay loaded, and the queue through which their questions share batches."""
