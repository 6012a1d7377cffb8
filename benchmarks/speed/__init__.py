"""Time and memory, and what a faster recipe or precision costs. `results` has the raw figures."""
