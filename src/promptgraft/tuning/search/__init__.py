"""The search of `select`: plan the time, compare models, screen starts, and race the best."""
