"""Adapters, starts, and the one loop that fits them."""
