"""The middle: a run trains a prompt (`run.py`), and `answering.py` gets its answers."""
