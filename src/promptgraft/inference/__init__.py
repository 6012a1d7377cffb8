"""From a question to its answer: windows, ranking, confidence and abstaining."""
