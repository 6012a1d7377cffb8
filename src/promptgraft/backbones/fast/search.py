"""Greedy and beam decoding that give `transformers`' answers and drop finished rows."""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch

from promptgraft.backbones.fast.packing import upload
from promptgraft.backbones.protocol import Decoding, Written, require_finite
from promptgraft.text.tokens import Tokens


class Stepper(Protocol):
    """Scores the next token for the answers still being written, and keeps their caches."""

    start: Tokens  # What stands before an answer, and counts as a part of it in a ban on repeats.

    def logits(
        self, readers: dict[int, int], prefixes: Sequence[Tokens], parents: Sequence[int]
    ) -> torch.Tensor:
        """[prefixes, vocabulary]. `readers` maps each live input to its number of prefixes, in
        order; `parents` gives each prefix's row in the call before."""


def _without_banned(
    scores: torch.Tensor,
    start: Tokens,
    prefixes: Sequence[Tokens],
    decoding: Decoding,
    stops: Set[int],
) -> torch.Tensor:
    """Of log probabilities. Banned after the softmax, the other tokens' scores do not rise."""
    require_finite(scores[:, :1])  # The softmax spreads a NaN over its row.
    if decoding.must_write and not prefixes[0]:
        scores.index_fill_(1, upload([*stops], scores.device), -math.inf)
    if banned := [
        (row, token)
        for row, prefix in enumerate(prefixes)
        for token in _repeats(start + prefix, decoding.no_repeat_ngram)
    ]:
        scores[upload(np.array(banned).T, scores.device).unbind()] = -math.inf
    return scores


def _repeats(tokens: Tokens, size: int) -> list[int]:
    """The tokens that would complete an n-gram that `tokens` holds already."""
    if not size:
        return []
    tail = tokens[len(tokens) - size + 1 :]
    return [
        tokens[i + size - 1]
        for i in range(len(tokens) - size + 1)
        if tokens[i : i + size - 1] == tail
    ]


def search(stepper: Stepper, count: int, decoding: Decoding, stops: Set[int]) -> list[Written]:
    return (_greedy if decoding.beams == 1 else _beam_search)(stepper, count, decoding, stops)


def _greedy(stepper: Stepper, count: int, decoding: Decoding, stops: Set[int]) -> list[Written]:
    answers: list[Tokens] = [()] * count
    totals = np.zeros(count)
    live = list(range(count))
    parents: list[int] = []
    for _ in range(decoding.max_new_tokens):
        prefixes = [answers[i] for i in live]
        logits = stepper.logits(dict.fromkeys(live, 1), prefixes, parents)
        scores = _without_banned(logits.log_softmax(-1), stepper.start, prefixes, decoding, stops)
        best, tokens = (part.tolist() for part in scores.max(-1))
        totals[live] += best
        for index, token in zip(live, tokens, strict=True):
            answers[index] += (token,)
        parents = [row for row, token in enumerate(tokens) if token not in stops]
        live = [live[row] for row in parents]
        if not live:
            break
    return [*map(Written, answers, totals.tolist())]


@dataclass
class _Beams:
    """One input's beam search."""

    running: list[tuple[float, Tokens]] = field(default_factory=lambda: [(0.0, ())])
    finished: list[tuple[float, Written]] = field(default_factory=list)  # The best first.

    def advance(
        self, candidates: list[tuple[float, int, int]], decoding: Decoding, stops: Set[int]
    ) -> list[int]:
        """Take the best (score, beam, token) continuations. Return the beams that live on."""
        length = len(self.running[0][1]) + 1
        running: list[tuple[float, Tokens]] = []
        parents = []
        for rank, (score, beam, token) in enumerate(candidates):
            answer = (*self.running[beam][1], token)
            if token in stops or length == decoding.max_new_tokens:
                if rank < decoding.beams:
                    self.finished.append(
                        (score / length**decoding.length_penalty, Written(answer, score))
                    )
            elif len(running) < decoding.beams:
                running.append((score, answer))
                parents.append(beam)
        self.finished = sorted(self.finished, key=lambda entry: -entry[0])[: decoding.beams]
        self.running = (
            running if running and not self._settled(running[0][0], length, decoding) else []
        )
        return parents if self.running else []

    def _settled(self, best_running: float, length: int, decoding: Decoding) -> bool:
        now, longest = (
            best_running / n**decoding.length_penalty for n in (length, decoding.max_new_tokens)
        )
        # `transformers` stops when it has a full set of answers that all beat the best beam so far.
        if len(self.finished) == decoding.beams and self.finished[-1][0] >= now:
            return True
        # Only the best answer is wanted, and a beam's sum can only fall. So once no beam could
        # beat that answer at any length, going on cannot change the result.
        return bool(self.finished) and self.finished[0][0] >= max(now, longest)


def _best_tokens(
    scores: torch.Tensor, beams: int, stops: Set[int]
) -> tuple[torch.Tensor, list[list[int]]]:
    """Enough of each row's best that a full set of beams can run on, whichever of them stop."""
    count = 2 * beams
    while True:
        best, tokens = scores.topk(min(count, scores.shape[1]))
        words = tokens.tolist()
        if count >= scores.shape[1] or all(len(set(row) - stops) >= beams for row in words):
            return best.cpu(), words
        count *= 4


def _beam_search(
    stepper: Stepper, count: int, decoding: Decoding, stops: Set[int]
) -> list[Written]:
    inputs = [_Beams() for _ in range(count)]
    parents: list[int] = []
    while live := {index: one for index, one in enumerate(inputs) if one.running}:
        beams = [beam for one in live.values() for beam in one.running]
        readers = {index: len(one.running) for index, one in live.items()}
        prefixes = [tokens for _, tokens in beams]
        logits = stepper.logits(readers, prefixes, parents)
        scores = _without_banned(logits.log_softmax(-1), stepper.start, prefixes, decoding, stops)
        best, words = _best_tokens(scores, decoding.beams, stops)
        sums = torch.tensor([score for score, _ in beams])[:, None]
        totals = (best + sums).tolist()
        parents, first = [], 0
        for index, one in live.items():
            candidates = [
                (total, beam, word)
                for beam in range(readers[index])
                for total, word in zip(totals[first + beam], words[first + beam], strict=True)
            ]
            candidates.sort(key=lambda candidate: -candidate[0])
            parents += [first + beam for beam in one.advance(candidates, decoding, stops)]
            first += readers[index]
    return [one.finished[0][1] for one in inputs]
