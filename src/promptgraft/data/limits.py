"""Bounds far above real data. Past them a file is broken, and reading on would only be slow."""

MAX_FIELD_CHARACTERS = 2_000_000
MAX_NESTING = 32  # Of the lists and objects inside an answer.
MAX_CHOICES = 1_000
