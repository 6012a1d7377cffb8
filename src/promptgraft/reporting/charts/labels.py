"""Task names, cut to fit a figure so that no two become one."""

from collections import defaultdict
from collections.abc import Iterable

from promptgraft.studies.table import Results

_ROOM = 24  # Characters.
_HEAD = 7
_GAP = "\N{HORIZONTAL ELLIPSIS}"


def task_labels(results: Results) -> dict[str, str]:
    """The same in every figure of a report."""
    return short_labels([*results.targets, *results.sources, *results.tasks])


def short_labels(names: Iterable[str]) -> dict[str, str]:
    """A long name keeps its start and its end, or else its start and the part that differs."""
    labels = {name: _from(name, len(name)) for name in names}
    for alike in _clashes(labels):
        shared = next((n for n, c in enumerate(zip(*alike, strict=False)) if len({*c}) > 1), 0)
        labels |= {name: _from(name, shared - _HEAD) for name in alike}
    while clashes := _clashes(labels):  # They differ in more places than one label can show.
        labels |= {name: f"{labels[name]} ({n})" for n, name in enumerate(clashes[0], 1)}
    return labels


def _from(name: str, place: int) -> str:
    if len(name) <= _ROOM:
        return name
    room = _ROOM - _HEAD - 1
    if place + room >= len(name):
        return name[:_HEAD] + _GAP + name[-room:]
    if place <= _HEAD:
        return name[: _ROOM - 1] + _GAP
    return name[:_HEAD] + _GAP + name[place : place + room - 1] + _GAP


def _clashes(labels: dict[str, str]) -> list[list[str]]:
    named = defaultdict(list)
    for name, label in labels.items():
        named[label].append(name)
    return [names for names in named.values() if len(names) > 1]
