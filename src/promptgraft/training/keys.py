"""Name each job by everything that determines its result, so a stale one is never found."""

import hashlib
import json
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.prompts.prompt import Prompt, tensor_digest
from promptgraft.settings import VERSION_1, DecodeSettings
from promptgraft.text.task_data import TaskData
from promptgraft.training.adapters import rate_share
from promptgraft.training.lora import lora_key
from promptgraft.training.spec import RunSpec

# Raise this when a change to the code gives other results for the same inputs in every job.
RESULTS_VERSION = 1
# Where only some jobs change, only their keys name the correction. Each has its reason, for users.
CORRECTIONS = {
    "twin rate": "a transfer now trains at the rate of its vanilla twin",
    "example turns": "this model's examples are now written as its chat template allows",
}
# Settings that enter a key only where they count, by a start or by the rows.
_ELSEWHERE = {
    *("random_baseline", "few_rows", "folds", "written_rate", "max_task_rows"),
    *("lora_rate", "lora_rank"),
}


class Key(NamedTuple):
    name: str
    inputs: dict[str, Any]


def key_of(verb: str, inputs: dict[str, Any]) -> Key:
    digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
    return Key(f"{verb}-{digest[:20]}", inputs)


class JobKeys:
    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self._rows = lru_cache(maxsize=1024)(_rows_digest)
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
        field = [[s.name, s.start.key(s.training)] for s in specs[1:]]
        return key_of("race", self._run(specs) | {"sources": field, "budget": budget})

    def scoring(
        self,
        data: TaskData,
        decoding: DecodeSettings,
        prompt: torch.Tensor,
        threshold: float | None = None,
    ) -> Key:
        own: dict[str, Any] = self._test(data, decoding) | {"prompt": tensor_digest(prompt)}
        if threshold is not None:
            own["threshold"] = threshold
        elif data.task.abstain:
            own["valid"] = self._rows(data, data.threshold_split, decoding)
        return key_of("score", self._model | own)

    def in_context(self, data: TaskData, decoding: DecodeSettings, folds: int) -> Key:
        own = {split: self._rows(data, split, decoding) for split in ("train", "valid")}
        how = {"rival": "in_context", "data_seed": data.task.data_seed, "folds": folds}
        if (chat := data.encoder.wording.chat) and not chat.between.endswith(chat.before):
            how["correction"] = "example turns"
        return key_of("score", self._model | self._test(data, decoding) | own | how)

    def lora(self, spec: RunSpec) -> Key:
        own = {"source": lora_key(spec.training), "test": self._test(spec.data, spec.decoding)}
        return key_of("score", self._run([spec]) | own)

    def signature(self, prompt: Prompt) -> Key:
        start = None if prompt.start is None else tensor_digest(prompt.start)
        own = {"prompt": tensor_digest(prompt.tensor), "start": start}
        return key_of("signature", self._model | own)

    def _test(self, data: TaskData, decoding: DecodeSettings) -> dict[str, Any]:
        return {"test": self._rows(data, "test", decoding), "settings": _answering(data, decoding)}

    def _run(self, specs: Sequence[RunSpec]) -> dict[str, Any]:
        spec, sources = specs[0], [source for one in specs for source in one.start.sources]
        corrected = spec.training.relative_rate and any(
            rate_share(source, self._backbone, spec.training, spec.seed) == 1 for source in sources
        )
        idle = () if sources and spec.training.known_weight else ("known_weight",)
        training = spec.training.model_dump(exclude={*_ELSEWHERE, *idle})
        own, *others = (self._task(spec, data, training) for data in spec.tasks)
        if spec.data.cross_validated:
            own["folds"] = [spec.training.folds, spec.data.task.data_seed]
        if others:
            own["tasks"] = [spec.epoch_rows, *others]
        return (
            self._model
            | own
            | {
                "seed": spec.seed,
                **({"correction": "twin rate"} if corrected else {}),
            }
        )

    def _task(self, spec: RunSpec, data: TaskData, training: dict[str, Any]) -> dict[str, Any]:
        resolved = {
            "shuffle_options": spec.shuffles_options(data),
            "compare_options": spec.compares_options(data),
        }
        return {
            "train": self._rows(data, "train", spec.decoding),
            "valid": self._rows(data, "valid", spec.decoding),
            "settings": _since_version_1(training | resolved) | _answering(data, spec.decoding),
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
