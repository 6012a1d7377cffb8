"""Several tasks whose calls on the model share its passes.

A task is plain code that knows nothing of the others. It runs until it needs the model, and waits.
Once all are waiting, calls of one kind are joined and made as one. Each task has a thread, but only
to hold its place: one runs at a time, in a fixed order.
"""

import time
import traceback
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from itertools import islice
from queue import SimpleQueue
from threading import Thread
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from promptgraft.backbones.hardware import device_is_full

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class _Call(NamedTuple):
    kind: Hashable
    items: Sequence[Any]
    work: Callable[[Sequence[Any]], Sequence[Any]]


class _Cancelled(BaseException):
    """Unwinds a waiting task whose group is closed."""


class _Member:
    def __init__(self, task: Callable[[], Any]) -> None:
        self.outcome: Future[Any] = Future()
        self.seconds, self.resumed_at = 0.0, 0.0
        self._replies: SimpleQueue[Sequence[Any] | BaseException] = SimpleQueue()
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        self.call: _Call | None = None  # None before its start and after its end.
        self._gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else -1
        self._thread = Thread(target=copy_context().run, args=[self._live, task], daemon=True)
        self._thread.start()

    def ask(self, call: _Call) -> Sequence[Any]:
        self._calls.put(call)
        return self._reply()

    def resume(self, reply: Sequence[Any] | BaseException) -> None:
        """Let it run until its next call, or its end."""
        self.resumed_at = time.perf_counter()
        self._replies.put(reply)
        self.call = self._calls.get()
        self.seconds += time.perf_counter() - self.resumed_at

    def cancel(self) -> None:
        self._replies.put(_Cancelled())
        self._thread.join()

    def _reply(self) -> Sequence[Any]:
        if isinstance(reply := self._replies.get(), BaseException):
            raise reply
        return reply

    def _live(self, task: Callable[[], Any]) -> None:
        _member.set(self)
        try:
            self._reply()
            if self._gpu >= 0:
                torch.cuda.set_device(self._gpu)  # Each thread has its own.
            self.outcome.set_result(task())
        except BaseException as error:
            self.outcome.set_exception(error)
        self._calls.put(None)


_member: ContextVar[_Member | None] = ContextVar("member", default=None)


def jointly(
    kind: Hashable, items: Sequence[_Item], work: Callable[[Sequence[_Item]], Sequence[_Result]]
) -> Sequence[_Result]:
    """`work(items)`, which gives a result for each item. In a group, any task's `work` may be given
    the items of all the calls of that `kind`, and be tried again on fewer if it fails."""
    member = _member.get()
    return member.ask(_Call(kind, items, work)) if member else work(items)


def in_group() -> bool:
    return _member.get() is not None


def own_seconds() -> float:
    """A clock that, in a group, counts only this task's share of the time."""
    member = _member.get()
    return time.perf_counter() + (member.seconds - member.resumed_at if member else 0.0)


class Group(Generic[_Result]):
    def __init__(self) -> None:
        self._members: list[_Member] = []
        self._alone: deque[Callable[[], _Result]] = deque()
        self._most: dict[Hashable, int] = {}  # The calls of a kind that the memory has room for.

    def __len__(self) -> int:
        return len(self._members) + len(self._alone)

    def add(self, task: Callable[[], _Result], alone: bool = False) -> None:
        """A task that runs `alone` shares nothing, and the others wait for it."""
        if alone:
            self._alone.append(task)
        else:
            self._members.append(_Member(task))

    def next_result(self) -> _Result:
        """Of the next task to end. The others stand still until this is called again."""
        if self._alone:
            return self._alone.popleft()()
        while not (ended := [one for one in self._members if one.outcome.done()]):
            if new := [one for one in self._members if one.call is None]:
                for member in new:
                    member.resume(())
                continue
            by_kind: dict[Hashable, list[_Member]] = {}
            for member in self._members:
                by_kind.setdefault(member.call and member.call.kind, []).append(member)
            for kind, waiting in by_kind.items():
                self._serve(kind, waiting)
        self._members.remove(ended[0])
        result: _Result = ended[0].outcome.result()
        return result

    def close(self) -> None:
        self._alone.clear()
        while self._members:
            self._members.pop().cancel()

    def _serve(self, kind: Hashable, waiting: list[_Member]) -> None:
        """A joined call that fails is halved, until the fault reaches the task that caused it."""
        most = len(waiting)
        while waiting:
            some = waiting[: min(most, self._most.get(kind, most))]
            calls, began = [one.call for one in some if one.call], time.perf_counter()
            items = [item for call in calls for item in call.items]
            replies: list[Sequence[Any] | BaseException]
            try:
                results = iter(calls[0].work(items))
                replies = [[*islice(results, len(call.items))] for call in calls]
            except Exception as error:
                traceback.clear_frames(error.__traceback__)  # They hold the pass's memory.
                if len(some) > 1:
                    most = len(some) // 2
                    if isinstance(error, RuntimeError) and device_is_full(error):
                        self._most[kind] = most
                    continue
                replies = [error]
            each = (time.perf_counter() - began) / max(len(items), 1)
            for member, call, reply in zip(some, calls, replies, strict=True):
                member.seconds += each * len(call.items)
                member.resume(reply)
            del waiting[: len(some)]
