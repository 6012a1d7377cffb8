"""One thread runs the models, on batches that it fills from all the calls that wait.

Calls take turns, a window at a time. So a short call waits for the batch that is running, and never
for the whole of a long document or list.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice

from promptgraft.backbones.protocol import Backbone
from promptgraft.inference.predict import (
    Pass,
    Prediction,
    Reading,
    Requests,
    conclude,
    read_passes,
)

# A CPU gains little from larger batches, and each makes the next wait. One call gets at most half.
_CPU_TOKENS, _GPU_TOKENS = 1536, 32_768
# Clients that have just been answered often ask again at once, and are worth this short a wait.
_WAIT_SHARE, _LONGEST_WAIT = 0.05, 0.1


@dataclass(eq=False)
class Call:
    """One caller's questions for one model."""

    model: Backbone
    requests: Requests
    passes: Sequence[Sequence[Pass]]  # For each request.
    future: Future[list[Prediction]] = field(default_factory=Future)
    readings: list[Reading] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.unread = deque(chain(*self.passes))


class Batcher:
    def __init__(self, on_batch: Callable[[int], object]) -> None:
        """`on_batch` is told how many windows each batch held."""
        self._on_batch, self._changed = on_batch, threading.Condition()
        self._waiting: deque[Call] = deque()
        self._is_closing = False
        self._thread = threading.Thread(target=self._work, name="promptgraft-batches", daemon=True)
        self._thread.start()

    def add(self, call: Call) -> None:
        with self._changed:
            self._waiting.append(call)
            self._changed.notify()

    def close(self) -> None:
        """After the calls that were added."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closing)
                if not self._waiting:
                    return
            self._take_turn()

    def _take_turn(self) -> None:
        with self._changed:
            batch, began = self._next_batch(), time.monotonic()
        if not batch:
            return
        self._read(batch)
        self._on_batch(sum(map(len, batch.values())))
        with self._changed:
            expected = len(self._waiting) + len(batch)
            self._waiting += [call for call in batch if not call.future.done() and call.unread]
        for call in batch:
            if not (call.future.done() or call.unread):
                _settle(call)
        with self._changed:
            self._changed.wait_for(
                lambda: len(self._waiting) >= expected or self._is_closing,
                min(_WAIT_SHARE * (time.monotonic() - began), _LONGEST_WAIT),
            )

    def _next_batch(self) -> dict[Call, list[Pass]]:
        """For the model of the call that has waited longest. Its calls leave the queue."""
        model = self._waiting[0].model
        budget = _CPU_TOKENS if model.device.type == "cpu" else _GPU_TOKENS
        batch: dict[Call, list[Pass]] = {}
        spent: dict[Call, int] = {}
        total = 0
        for call in _in_turns([call for call in self._waiting if call.model is model]):
            tokens = tokens_of(call.unread[0])
            if batch and total + tokens > budget:
                break
            if call in batch and spent[call] + tokens > budget / 2:
                break
            batch.setdefault(call, []).append(call.unread.popleft())
            spent[call], total = spent.get(call, 0) + tokens, total + tokens
        self._waiting = deque(c for c in self._waiting if c not in batch and not c.future.done())
        return batch

    def _read(self, batch: dict[Call, list[Pass]]) -> None:
        """If a batch fails, each call is tried alone, so that only the cause of it fails."""
        try:
            readings = iter(read_passes([*chain(*batch.values())], next(iter(batch)).model))
        except Exception as error:
            for call, passes in batch.items():
                if len(batch) > 1:
                    self._read({call: passes})
                else:
                    with suppress(InvalidStateError):
                        call.future.set_exception(error)
            return
        for call, passes in batch.items():
            call.readings += islice(readings, len(passes))


def tokens_of(one: Pass) -> int:
    """What it costs, roughly: its inputs, and the options that it ranks."""
    options = one.read.ranking.answers if one.read.ranking else ()
    return sum(map(len, chain(one.read.inputs, options)))


def _in_turns(calls: Sequence[Call]) -> Iterator[Call]:
    """Round and round, while each has a window to read and a caller who waits."""
    while calls := [call for call in calls if call.unread and not call.future.done()]:
        yield from calls


def _settle(call: Call) -> None:
    readings = iter(call.readings)
    with suppress(InvalidStateError):  # Its caller has just given up.
        try:
            by_request = [[*islice(readings, len(passes))] for passes in call.passes]
            call.future.set_result(conclude(call.requests, by_request, call.model))
        except Exception as error:
            call.future.set_exception(error)
