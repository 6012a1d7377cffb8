"""Speed, memory and learning benchmarks. docs/results.md gives the method."""
