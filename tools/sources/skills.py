"""The sources that teach flan-t5-base what it lacks, each from a teacher of episodes."""

import time
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import AnswerFormat
from promptgraft.evaluation.held_out import score_answers
from promptgraft.evaluation.intervals import over_targets
from promptgraft.inference.predictor import Predictor, bare, prompted_by
from promptgraft.prompts.builtin import PREFIX, BuiltInSource
from promptgraft.prompts.prompt import Prompt, tensor_digest
from promptgraft.training.own_tensor import untrained_record
from tools.sources import lessons
from tools.sources.lessons import Data, Episode, Teacher
from tools.sources.meta_training import EPISODE_ROWS, RECIPE, encoder_for, meta_train
from tools.sources.recipes import CREDITS, WRITTEN

_HELD_OUT_ROWS, _ANSWER_TOKENS = 100, 32


@dataclass(frozen=True)
class Skill:
    purpose: str
    formats: tuple[AnswerFormat, ...]
    teacher: Teacher
    data: tuple[str, ...]
    steps: int
    most_rows: int | None = None

    def episode(self, data: Path, number: int) -> Episode:
        random = Random(f"{self.teacher.__name__} {number}")
        return self.teacher(Data(data, "train"), EPISODE_ROWS, random)


SKILLS = {
    "flan-t5-base-values": Skill(
        "Rewrite a date, a duration or a number in a house format",
        WRITTEN,
        lessons.rewriting,
        ("made-up",),
        steps=200,
    ),
    "flan-t5-base-fields": Skill(
        "Copy exactly one field of a short text, or say that it is absent",
        WRITTEN,
        lessons.copying,
        ("made-up", "snips"),
        steps=240,
        most_rows=16,
    ),
    "flan-t5-base-labels": Skill(
        "Choose among labels by their names",
        ("categorical",),
        lessons.labelling,
        ("clinc",),
        steps=140,
        most_rows=16,
    ),
}


def trained(data: Path, name: str, model: Backbone) -> Prompt:
    skill, began = SKILLS[name], time.monotonic()
    tensor = meta_train(model, lambda number: skill.episode(data, number), skill.steps)
    return with_record(tensor, name, model, time.monotonic() - began)


def with_record(tensor: torch.Tensor, name: str, model: Backbone, seconds: float) -> Prompt:
    skill = SKILLS[name]
    record = untrained_record(" + ".join(skill.data), len(tensor), model, "lettered")
    learned = {
        "train_rows": skill.steps * RECIPE.training.batch_size,
        "answer_tokens": _ANSWER_TOKENS,
    }
    trained = {
        "task": record.task.model_copy(update=learned),
        "settings": RECIPE.flat() | {"steps": skill.steps},
        "kept_step": skill.steps,
        "seconds": seconds,
        "other_layouts": ("unanswerable",),  # A task with labels has the same text in both.
    }
    return Prompt(name, tensor, record.model_copy(update=trained))


def described(
    data: Path, name: str, prompt: Prompt, model: Backbone, scoring: str
) -> BuiltInSource:
    """Scored on new rows in the commonest convention. Neither side gets a threshold."""
    skill, decoding = SKILLS[name], RECIPE.override({"scoring": scoring}).decoding
    drawn = (skill.teacher(Data(data, "test"), 1, Random(f"test {n}")) for n in range(10**4))
    usual = (one for one in drawn if not (one.house or "").startswith(("copied", "rewritten")))
    episodes = [next(usual) for _ in range(_HELD_OUT_ROWS)]
    scores = []
    for adaptation in (prompted_by(prompt.tensor), bare):
        requests = [
            (
                Predictor(
                    adaptation,
                    encoder_for(one, model),
                    decoding,
                    _ANSWER_TOKENS,
                    0.0 if one.abstains else None,
                ),
                one.rows[0],
            )
            for one in episodes
        ]
        scores.append(np.array([one.f1 for one in score_answers(requests, model)]))
    gain = over_targets([(scores[0] - scores[1])[None]])
    assert gain is not None
    assert prompt.provenance is not None
    # By chance among the labels, or by never answering.
    trivial = [1 / len(one.labels) if one.labels else not one.rows[0].answers for one in episodes]
    return BuiltInSource(
        name=PREFIX + name,
        model=model.identity.name,
        layout="lettered",
        purpose=skill.purpose,
        formats=skill.formats,
        abstains=False,
        data=tuple(CREDITS[task] for task in skill.data),
        train_rows=prompt.provenance.task.train_rows,
        held_out_rows=len(episodes),
        trivial_f1=round(100 * np.mean(trivial), 1),
        bare_f1=round(100 * scores[1].mean(), 1),
        f1=round(100 * scores[0].mean(), 1),
        gain_interval=tuple(round(end, 1) for end in gain.interval()),
        most_rows=skill.most_rows,
        for_reading=False,
        digest=tensor_digest(prompt.tensor),
    )
