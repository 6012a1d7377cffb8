"""How well prompts answer. The raw figures are in `results`."""
