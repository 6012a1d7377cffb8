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
from promptgraft.settings import DecodeSettings
from promptgraft.text.task_data import TaskData
from promptgraft.training.lora import lora_key
from promptgraft.training.spec import RunSpec

# Raise this when a change to the code gives other results for the same inputs in every job.
RESULTS_VERSION = 1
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
        return key_of("train", self._run([spec]) | {"source": spec.adapter.key(spec.training)})

    def race(self, specs: Sequence[RunSpec], budget: int | None) -> Key:
        """The first is the fresh prompt's."""
        field = [[s.name, s.adapter.key(s.training)] for s in specs[1:]]
        return key_of("race", self._run(specs) | {"sources": field, "budget": budget})

    def scoring(
        self,
        data: TaskData,
        decoding: DecodeSettings,
        prompt: torch.Tensor,
        threshold: float | None = None,
    ) -> Key:
        inputs: dict[str, Any] = self._test(data, decoding) | {"prompt": tensor_digest(prompt)}
        if threshold is not None:
            inputs["threshold"] = threshold
        elif data.task.abstain:
            inputs["valid"] = self._rows(data, data.judged_split, decoding)
        return key_of("score", self._model | inputs)

    def in_context(self, data: TaskData, decoding: DecodeSettings, folds: int) -> Key:
        inputs = {split: self._rows(data, split, decoding) for split in ("train", "valid")}
        how = {"rival": "in_context", "data_seed": data.task.data_seed, "folds": folds}
        if (chat := data.encoder.wording.chat) and not chat.between.endswith(chat.before):
            how["in_system_turn"] = True
        return key_of("score", self._model | self._test(data, decoding) | inputs | how)

    def lora(self, spec: RunSpec) -> Key:
        inputs = {"source": lora_key(spec.training), "test": self._test(spec.data, spec.decoding)}
        return key_of("score", self._run([spec]) | inputs)

    def signature(self, prompt: Prompt) -> Key:
        start = None if prompt.start is None else tensor_digest(prompt.start)
        inputs = {"prompt": tensor_digest(prompt.tensor), "start": start}
        return key_of("signature", self._model | inputs)

    def _test(self, data: TaskData, decoding: DecodeSettings) -> dict[str, Any]:
        return {"test": self._rows(data, "test", decoding), "settings": _answering(data, decoding)}

    def _run(self, specs: Sequence[RunSpec]) -> dict[str, Any]:
        spec, transfers = specs[0], any(one.adapter.sources for one in specs)
        unused = () if transfers and spec.training.known_weight else ("known_weight",)
        training = spec.training.model_dump(exclude={*_ELSEWHERE, *unused})
        inputs, *others = (self._task(spec, data, training) for data in spec.tasks)
        if spec.data.cross_validated:
            inputs["folds"] = [spec.training.folds, spec.data.task.data_seed, "then their mean"]
        if others:
            inputs["tasks"] = [spec.epoch_rows, *others]
        return self._model | inputs | {"seed": spec.seed}

    def _task(self, spec: RunSpec, data: TaskData, training: dict[str, Any]) -> dict[str, Any]:
        resolved = {
            "shuffle_options": spec.shuffles_options(data),
            "compare_options": spec.compares_options(data),
        }
        return {
            "train": self._rows(data, "train", spec.decoding),
            "valid": self._rows(data, "valid", spec.decoding),
            "settings": training | resolved | _answering(data, spec.decoding),
        }


def _answering(data: TaskData, decoding: DecodeSettings) -> dict[str, Any]:
    encoder = data.encoder
    return decoding.model_dump() | {
        "max_input_tokens": encoder.max_input_tokens,
        "max_answer_tokens": encoder.max_answer_tokens,
        "prompt_place": encoder.prompt_place if encoder.place else "first",
        "rank_by": encoder.rank_by if encoder.wording.ranks else "total",
    }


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
