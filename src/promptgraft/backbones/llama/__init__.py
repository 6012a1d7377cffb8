"""The Llama family, for weights that never change and batches that share their beginnings."""
