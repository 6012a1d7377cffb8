"""Train the built-in sources, score them on held-out rows, and ship those that help.

    python -m tools.build_sources DATA [NAME ...]

DATA holds a folder of the makers' files for each task in tools/sources/recipes.py. A run that is
stopped goes on from its last checkpoint, but one of tools/sources/skills.py starts over. To train a
source again, delete it from runs/sources.
"""

import argparse
import json
import math
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from statistics import fmean

import numpy as np

import promptgraft
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Example
from promptgraft.data.splits import in_random_order, sample, split_lone_file
from promptgraft.evaluation.baselines import trivial_baselines
from promptgraft.evaluation.held_out import HeldOut
from promptgraft.evaluation.intervals import over_targets
from promptgraft.evaluation.scoring import Scorer
from promptgraft.inference.predictor import bare, prompted_by
from promptgraft.outputs import write_atomically
from promptgraft.prompts.builtin import FOLDER, MARKS, PREFIX, BuiltInSource
from promptgraft.prompts.files import write_prompt
from promptgraft.prompts.prompt import tensor_digest
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task
from tools.sources import skills
from tools.sources.recipes import CREDITS, FAMILIES, KINDS, Kind

WORK = Path("runs/sources")
SCORES = Path("benchmarks/quality/results/sources")  # Also of those that do not ship.
_FEWEST_HELD_OUT = 50  # Of each task.
_VALID_ROWS = 16  # The last step is kept, so these only show a failed run.
_THRESHOLD_ROWS = 160
# Sources are scored one at a time into one table, so all keep the rule of the stored scores.
_SCORING = "unicode"
_JUDGING = RECIPES["default"].override({"scoring": _SCORING})
_SETTINGS = {
    "epochs": 1,
    "few_rows": None,
    "keep_start": False,
    "validate_every": None,
    "batch_by_context": True,
}


@cache
def _model(name: str) -> Backbone:
    return promptgraft.load_model(name, device="cpu", precision="fp32")


@cache
def _task(data: Path, name: str) -> promptgraft.Task:
    task = promptgraft.load_task(data / name, abstain=name in ("squad2", "snips"))
    if "train" in task.splits:
        return task
    # Of Cosmos QA only the validation file is used.
    return replace(task, splits=split_lone_file(task.splits["test"], task.data_seed)[0])


def _whole_contexts(rows: tuple[Example, ...], count: int, draw: str) -> tuple[Example, ...]:
    groups: dict[str, list[Example]] = {}
    for row in rows:
        groups.setdefault(row.context or row.question, []).append(row)
    return tuple(chain(*in_random_order([*groups.values()], draw)))[:count]


def trained(data: Path, family: str, draw: str) -> promptgraft.Prompt:
    kind, path = KINDS[draw], WORK / f"{family}-{draw}.safetensors"
    if path.exists():
        return promptgraft.load_prompt(path)
    tasks, model_family = [], FAMILIES[family]
    for task, count in ((_task(data, task), count) for task, count in kind.rows.items()):
        valid = _THRESHOLD_ROWS if kind.abstains else _VALID_ROWS // len(kind.rows) + 1
        splits = {
            "train": _whole_contexts(
                task.splits["train"], math.ceil(count * model_family.share), draw
            ),
            "valid": _whole_contexts(task.splits["valid"], valid, draw),
        }
        tasks.append(replace(task, splits=splits))
    start = {"learning_rate": 0.1} if kind.parent else {"prompt_length": 32}
    several = {"max_task_rows": max(kind.rows.values())} if len(tasks) > 1 else {}
    return promptgraft.train(
        tasks,
        path,
        source=trained(data, family, kind.parent) if kind.parent else None,
        model=_model(model_family.model),
        settings=_SETTINGS | start | several | {"batch_size": 16 if model_family.share == 1 else 8},
        baselines=False,
    ).prompt


def _row_scores(
    data: Path, name: str, count: int, prompt: promptgraft.Prompt, is_bare: bool
) -> list[float]:
    """The bare model gets the same layout. Where it may abstain, it gets a threshold of its own,
    and the text that it was taught for that, if there is one."""
    record, task, recipe = prompt.provenance, _task(data, name), _JUDGING
    assert record is not None
    model = _model(record.backbone.name)
    (family,) = (one for one in FAMILIES.values() if one.model == record.backbone.name)
    template = (is_bare and task.abstain and family.abstaining) or record.task.template
    scored = "bare" if is_bare else tensor_digest(prompt.tensor)
    file = WORK / f"scores-{_SCORING}" / Path(family.model).name / f"{name}-{count}-{scored}.json"

    if not file.exists():
        rows = {"test": sample(task.splits["test"], count, 0)}
        view = replace(task, splits=rows, template=template)
        encoded = encode_task(view, model.tokenizer, recipe)
        valid = _whole_contexts(task.splits["valid"], _THRESHOLD_ROWS, "abstain")
        test = HeldOut.whole(encoded, recipe.decoding, encoded.rows["test"], apart=valid)
        adaptation = bare if is_bare else prompted_by(prompt.tensor)
        threshold = record.abstain_below if task.abstain and not is_bare else None
        scores = [one.f1 for one in test.answers([adaptation], model, threshold).scored]
        write_atomically(file, json.dumps(scores).encode())
    return json.loads(file.read_text())


def _trivial_f1(task: promptgraft.Task, count: int) -> float:
    """Not by the options' places, of which the luckiest on few rows is well above chance."""
    scorer = Scorer.of(_JUDGING.decoding, task.closed)
    scores = trivial_baselines(task, sample(task.splits["test"], count, 0), scorer)
    return max(score.f1 for name, score in scores.items() if "option" not in name)


def described(data: Path, name: str, kind: Kind, prompt: promptgraft.Prompt) -> BuiltInSource:
    record, count = prompt.provenance, max(kind.held_out // len(kind.rows), _FEWEST_HELD_OUT)
    assert record is not None
    prompted, unprompted = (
        np.array([_row_scores(data, task, count, prompt, is_bare) for task in kind.rows])
        for is_bare in (False, True)
    )
    gain = over_targets([*(prompted - unprompted)[:, None]])
    assert gain is not None
    tasks = dict.fromkeys([*kind.rows, *(KINDS[kind.parent].rows if kind.parent else ())])
    low, high = gain.interval()
    return BuiltInSource(
        name=PREFIX + name,
        model=record.backbone.name,
        layout=record.task.template or "",
        purpose=kind.purpose,
        formats=kind.formats,
        abstains=kind.abstains,
        data=tuple(CREDITS[task] for task in tasks),
        train_rows=record.task.train_rows,
        held_out_rows=prompted.size,
        trivial_f1=round(fmean(_trivial_f1(_task(data, task), count) for task in kind.rows), 1),
        bare_f1=round(100 * unprompted.mean(), 1),
        f1=round(100 * prompted.mean(), 1),
        gain_interval=(round(low, 1), round(high, 1)),
        digest=tensor_digest(prompt.tensor),
    )


def _write_marks(data: Path, name: str) -> None:
    splits = {} if name == "made-up" else _task(data, name).splits
    marks = {row.fingerprint for rows in splits.values() for row in rows}
    MARKS.mkdir(exist_ok=True)
    np.save(MARKS / f"{name}.npy", np.array(sorted(m for m in marks if m % 4 == 0), dtype="<i8"))


def _for_shipping(prompt: promptgraft.Prompt) -> promptgraft.Prompt:
    """Without the audit's warnings, which can quote the data, and the score of the few validation
    rows, which a model card would show."""
    assert prompt.provenance is not None
    record = prompt.provenance.model_copy(update={"warnings": (), "generating": None})
    return replace(prompt, provenance=record)


def build(data: Path, family: str, kind: str) -> None:
    name, prompt = f"{family}-{kind}", trained(data, family, kind)
    _ship_if_it_helps(data, name, prompt, described(data, name, KINDS[kind], prompt))


def build_skill(data: Path, name: str) -> None:
    model, path = _model(FAMILIES["flan-t5-base"].model), WORK / f"{name}.safetensors"
    if not path.exists():
        write_prompt(skills.trained(data, name, model), path)
    prompt = promptgraft.load_prompt(path)
    _ship_if_it_helps(data, name, prompt, skills.described(data, name, prompt, model, _SCORING))


def _ship_if_it_helps(
    data: Path, name: str, prompt: promptgraft.Prompt, record: BuiltInSource
) -> None:
    low, high = record.gain_interval
    # A source can gain much by learning no more than which answer is the commonest.
    helps = low > 0 and record.f1 > record.trivial_f1
    content = (record.model_dump_json(indent=2) + "\n").encode()
    write_atomically(SCORES / f"{name}.json", content)
    print(
        f"{name}: {record.f1} against {record.bare_f1} bare, a gain of {low:+} to {high:+}, and "
        f"{record.trivial_f1} with no model. It {'ships' if helps else 'does not ship'}.",
        flush=True,
    )
    tensor_file, record_file = FOLDER / f"{name}.safetensors", FOLDER / f"{name}.json"
    if helps:
        for credit in record.data:
            _write_marks(data, credit.task)
        write_prompt(_for_shipping(prompt), tensor_file)
        write_atomically(record_file, content)
    else:
        record_file.unlink(missing_ok=True)
        tensor_file.unlink(missing_ok=True)


def main() -> None:
    every = {f"{family}-{kind}": (family, kind) for family in FAMILIES for kind in KINDS}
    names = [*skills.SKILLS, *every]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Of: {', '.join(names)}.")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"There is no recipe for {', '.join(sorted(unknown))}.")
    WORK.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or names:
        if name in skills.SKILLS:
            build_skill(arguments.data, name)
        else:
            build(arguments.data, *every[name])


if __name__ == "__main__":
    main()
