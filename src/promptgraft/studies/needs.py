"""A study's cells, what each needs done, and which of that waits for which."""

from itertools import product
from typing import Literal, NamedTuple

from promptgraft.studies.manifest import RIVALS, Cell, Kind
from promptgraft.studies.study_file import StudyFile


class Need(NamedTuple):
    """A signature or a race belongs to the vanilla cell of its prompt or its target."""

    verb: Literal["train", "score", "signature", "race"]
    cell: Cell


def source_cells(study: StudyFile, name: str, seed: int) -> list[Cell]:
    """Those of the prompts that a source is, or is made from. Sources keep their full size."""
    start = study.starts.get(name)
    names = start.sources if start and not start.tasks else [name]
    return [Cell("vanilla", None, part, seed) for part in names]


def prompts_used(study: StudyFile, need: Need) -> list[Cell]:
    """The cells whose prompts it takes. The bare model, a random prompt and a rival have none."""
    verb, cell = need
    if verb == "race":
        names = study.sources_for(cell.target)
        return [used for name in names for used in source_cells(study, name, cell.seed)]
    if verb == "train" or cell.kind == "zero_shot":
        return source_cells(study, cell.source, cell.seed) if cell.source else []
    return [cell] if cell.kind in ("vanilla", "transfer") else []


def is_one_prompt(study: StudyFile, name: str) -> bool:
    """Whether a source is the same prompt on every target."""
    return name in study.prompts or name in study.trained_names


def study_needs(study: StudyFile) -> dict[Need, list[Need]]:
    """Each need and the trainings that it waits for, which come before it.

    They run seed by seed, so that a study stopped early has whole seeds.
    """
    needs: dict[Need, list[Need]] = {}
    trained = set(study.trained_names)

    def add(need: Need) -> None:
        trainings = [Need("train", c) for c in prompts_used(study, need) if c.target in trained]
        for training in trainings:
            add(training)
        needs.setdefault(need, trainings)

    unpaired: tuple[Kind, ...] = ("no_prompt", "random", "vanilla", *study.baselines)
    paired: tuple[Kind, ...] = ("zero_shot", "transfer")
    targets = study.target_names
    pairs = [(s, t) for s, t in product(study.source_names, targets) if t not in study.line_of(s)]
    sizes: list[int | None] = [*sorted(study.train_rows)] or [None]
    for seed, size in product(study.seeds, sizes):
        cells = [
            Cell(kind, None, t, seed, train_rows=size) for t, kind in product(targets, unpaired)
        ]
        cells += [Cell(k, s, t, seed, train_rows=size) for k, (s, t) in product(paired, pairs)]
        for cell in cells:
            add(Need("score", cell))
            if cell.kind == "vanilla":
                add(Need("signature", cell))
            elif cell.kind == "zero_shot" and cell.source and is_one_prompt(study, cell.source):
                add(Need("signature", *source_cells(study, cell.source, seed)))
        for cell in cells:
            if study.race and cell.kind == "vanilla" and study.sources_for(cell.target):
                add(Need("race", cell))
    return needs


def describe(need: Need) -> str:
    kind, source, target, *_ = vars(need.cell).values()
    what = {
        "train": f"training {target} from {source or 'a fresh start'}",
        "score": f"scoring {kind}: {f'{source} to ' if source else ''}{target}",
        "signature": f"reading the activations of {target}",
        "race": f"racing the sources on {target}",
    }
    others = [f"{name} {value}" for name, value in vars(need.cell).items() if value is not None]
    doing = f"running {kind} on {target}" if kind in RIVALS else what[need.verb]
    return ", ".join([doing, *others[2 + bool(source) :]])
