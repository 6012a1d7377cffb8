"""A study's cells, what each needs done, and which of that waits for which."""

from dataclasses import replace
from itertools import product
from typing import Literal, NamedTuple

from promptgraft.studies.manifest import Cell, Kind
from promptgraft.studies.study_file import StudyFile


class Need(NamedTuple):
    """A signature or a race belongs to the vanilla cell of its prompt or its target."""

    verb: Literal["train", "score", "signature", "race"]
    cell: Cell


def own_cell(cell: Cell, name: str) -> Cell:
    """At the same other coordinates: a task's vanilla prompt, or the file given that name."""
    return replace(cell, kind="vanilla", source=None, target=name)


def prompts_used(study: StudyFile, need: Need) -> list[Cell]:
    """The cells whose prompts it takes. The bare model and a random prompt have none."""
    verb, cell = need
    if verb == "race":
        return [own_cell(cell, name) for name in study.source_names if name != cell.target]
    if verb == "train" or cell.kind == "zero_shot":
        return [own_cell(cell, cell.source)] if cell.source else []
    return [cell] if cell.kind in ("vanilla", "transfer") else []


def study_needs(study: StudyFile) -> dict[Need, list[Need]]:
    """Each need and the trainings that it waits for, which come before it.

    They run seed by seed, so that a study stopped early has whole seeds.
    """
    needs: dict[Need, list[Need]] = {}

    def add(need: Need) -> None:
        trainings = [Need("train", c) for c in prompts_used(study, need) if c.target in study.tasks]
        for training in trainings:
            add(training)
        needs.setdefault(need, trainings)

    own: tuple[Kind, ...] = ("no_prompt", "random", "vanilla")
    paired: tuple[Kind, ...] = ("zero_shot", "transfer")
    sources, targets = study.source_names, study.target_names
    for seed in study.seeds:
        cells = [Cell(kind, None, target, seed) for target, kind in product(targets, own)]
        cells += [Cell(k, s, t, seed) for k, s, t in product(paired, sources, targets) if s != t]
        for cell in cells:
            add(Need("score", cell))
            if cell.kind in ("vanilla", "zero_shot"):
                add(Need("signature", own_cell(cell, cell.source or cell.target)))
        for race in (Need("race", cell) for cell in cells if cell.kind == "vanilla"):
            if study.race and prompts_used(study, race):
                add(race)
    return needs


def describe(need: Need) -> str:
    kind, source, target, *_ = vars(need.cell).values()
    what = {
        "train": f"training {target} from {source or 'a fresh start'}",
        "score": f"scoring {kind}: {f'{source} to ' if source else ''}{target}",
        "signature": f"reading the activations of {target}",
        "race": f"racing the sources on {target}",
    }
    others = [f"{name} {value}" for name, value in vars(need.cell).items()][3:]
    return ", ".join([what[need.verb], *others])
