"""From answers to scores, with their intervals and baselines."""
