"""What the quality and speed benchmarks share. docs/results.md gives the method."""
