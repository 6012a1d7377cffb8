"""A batch as a tree of tokens: sequences that begin alike share the nodes of that beginning."""

from collections.abc import Sequence

import numpy as np

from promptgraft.text.tokens import Tokens, common_length


class Tree:
    """Nodes are numbered depth first, so a node's descendants follow it in one unbroken run.

    Node i attends to node j exactly when j <= i < ends[j].
    """

    def __init__(self, sequences: Sequence[Tokens]) -> None:
        tokens, depths, paths = [], [], {}
        last: Tokens = ()
        path = np.arange(0)
        size = 0
        for sequence in sorted(set(sequences)):  # Each now shares the most with the one before.
            current = np.array(sequence)
            kept = common_length(last, sequence)
            tokens.append(current[kept:])
            depths.append(np.arange(kept, len(current)))
            path = paths[sequence] = np.concatenate([path[:kept], size - kept + depths[-1]])
            last, size = sequence, size + len(current) - kept
        self.tokens, self.depths = np.concatenate(tokens), np.concatenate(depths)
        self.paths = [paths[sequence] for sequence in sequences]  # Each sequence's nodes.
        self.ends = np.empty(size, dtype=np.int64)
        for path in paths.values():
            self.ends[path] = path[-1] + 1
        # How many nodes every sequence begins with.
        self.trunk = common_length(next(iter(paths)), last)

    def __len__(self) -> int:
        return len(self.tokens)

    def seen_by(self, start: int, stop: int) -> np.ndarray:
        """All that a run of nodes attends to: the first one's ancestors, and the run itself."""
        return np.concatenate([np.flatnonzero(self.ends[:start] > start), np.arange(start, stop)])
