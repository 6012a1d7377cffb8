"""Name each job by everything that determines its result, so a stale one is never found."""

import hashlib
import json
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.prompts.prompt import Prompt, tensor_digest
from promptgraft.tuning.settings import VERSION_1, DecodeSettings
from promptgraft.tuning.spec import RunSpec
from promptgraft.tuning.starts import rate_share
from promptgraft.tuning.task_data import TaskData

# Raise this when a change to the code gives other results for the same inputs in every job.
RESULTS_VERSION = 1
# Where only some jobs change, only their keys name the correction. Each has its reason, for users.
CORRECTIONS = {"twin rate": "a transfer now trains at the rate of its vanilla twin"}


class Key(NamedTuple):
    name: str
    inputs: dict[str, Any]


def key_of(verb: str, inputs: dict[str, Any]) -> Key:
    digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
    return Key(f"{verb}-{digest[:20]}", inputs)


class JobKeys:
    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self._rows = cache(_rows_digest)
        self._model = {
            "results_version": RESULTS_VERSION,
            "weights": backbone.identity.weights,
            "configuration": backbone.configuration,
            "engine": backbone.engine,
            "precision": backbone.precision,
        }

    def training(self, spec: RunSpec) -> Key:
        return key_of("train", self._run([spec]) | {"source": spec.start.key(spec.training)})

    def race(self, specs: Sequence[RunSpec], budget: int | None) -> Key:
        """The first is the fresh prompt's."""
        field = [[*(p.name for p in s.start.sources), s.start.key(s.training)] for s in specs[1:]]
        return key_of("race", self._run(specs) | {"sources": field, "budget": budget})

    def scoring(self, data: TaskData, decoding: DecodeSettings, prompt: torch.Tensor) -> Key:
        own = {"test": self._rows(data, "test", decoding), "settings": _answering(data, decoding)}
        if data.task.abstain:  # The validation rows choose its threshold.
            own["valid"] = self._rows(data, "valid", decoding)
        return key_of("score", self._model | own | {"prompt": tensor_digest(prompt)})

    def signature(self, prompt: Prompt) -> Key:
        start = None if prompt.start is None else tensor_digest(prompt.start)
        own = {"prompt": tensor_digest(prompt.tensor), "start": start}
        return key_of("signature", self._model | own)

    def _run(self, specs: Sequence[RunSpec]) -> dict[str, Any]:
        spec, sources = specs[-1], [source for one in specs for source in one.start.sources]
        corrected = spec.training.relative_rate and any(
            rate_share(source, self._backbone, spec.training, spec.seed) == 1 for source in sources
        )
        idle = () if spec.start.sources and spec.training.known_weight else ("known_weight",)
        training = spec.training.model_dump(exclude={"random_baseline", *idle}) | {
            "shuffle_options": spec.shuffles_options,
            "compare_options": spec.compares_options,
        }
        return self._model | {
            "train": self._rows(spec.data, "train", spec.decoding),
            "valid": self._rows(spec.data, "valid", spec.decoding),
            "settings": _since_version_1(training) | _answering(spec.data, spec.decoding),
            "seed": spec.seed,
            **({"correction": "twin rate"} if corrected else {}),
        }


def _answering(data: TaskData, decoding: DecodeSettings) -> dict[str, Any]:
    limits = ("max_input_tokens", "max_answer_tokens")
    encoder = data.encoder
    resolved = {
        "prompt_place": encoder.prompt_place if encoder.place else "first",
        "rank_by": encoder.rank_by if encoder.wording.ranks else "total",
    }
    own = decoding.model_dump() | {name: getattr(encoder, name) for name in limits}
    return _since_version_1(own | resolved)


def _since_version_1(settings: dict[str, Any]) -> dict[str, Any]:
    """Without the later settings that change nothing here, so that its jobs keep their keys."""
    return {key: value for key, value in settings.items() if (key, value) not in VERSION_1.items()}


def _rows_digest(data: TaskData, split: str, decoding: DecodeSettings) -> str:
    """Of the tokens as well as the text, which takes in the template and the tokenizer."""
    task = data.task
    digest = hashlib.sha256(json.dumps([decoding.mode(task.closed), task.labels]).encode())
    digest.update(b"abstain" * task.abstain)
    for row in data.rows[split]:
        example = row.example
        text = [example.id, example.fingerprint, example.question, example.choices, example.answers]
        if row.in_windows:  # Its tokens are only those of one window.
            text += [example.context, data.encoder.max_windows]
        digest.update(json.dumps([text, *chain(*row.pairs)]).encode())
    return digest.hexdigest()
