"""The files inside a job's folder. Reading them needs no torch."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy
from pydantic import TypeAdapter

from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.prompts.migration import read_record
from promptgraft.prompts.provenance import Provenance
from promptgraft.prompts.similarity import Signature
from promptgraft.training.choosing import Standing

RECORD = "job.json"
PROMPT = "prompt.safetensors"
_PREDICTIONS = "predictions.jsonl"
_SIGNATURE = "signature.safetensors"
_STANDINGS = "standings.json"

_PREDICTION = TypeAdapter(ScoredAnswer)
_STANDING_LIST = TypeAdapter(list[Standing])


def of_scoring(predictions: Sequence[ScoredAnswer]) -> dict[str, bytes]:
    lines = (_PREDICTION.dump_json(p, exclude={"origin", "withheld"}) + b"\n" for p in predictions)
    return {_PREDICTIONS: b"".join(lines)}


def of_signature(signature: Signature) -> dict[str, bytes]:
    arrays = {name: array for name, array in vars(signature).items() if array is not None}
    return {_SIGNATURE: safetensors.numpy.save(arrays)}


def of_race(standings: list[Standing]) -> dict[str, bytes]:
    return {_STANDINGS: _STANDING_LIST.dump_json(standings, indent=1)}


def read_predictions(folder: Path) -> list[ScoredAnswer]:
    lines = (folder / _PREDICTIONS).read_bytes().splitlines()
    return [_PREDICTION.validate_json(line) for line in lines]


def read_job(folder: Path) -> dict[str, Any]:
    record: dict[str, Any] = json.loads((folder / RECORD).read_bytes())
    return record


def read_shape(folder: Path) -> list[int]:
    with safetensors.safe_open(folder / PROMPT, framework="numpy") as file:
        shape: list[int] = file.get_slice("prompt").get_shape()
    return shape


def read_signature(folder: Path) -> Signature:
    return Signature(**safetensors.numpy.load_file(folder / _SIGNATURE))


def read_standings(folder: Path) -> list[Standing]:
    return _STANDING_LIST.validate_json((folder / _STANDINGS).read_bytes())


def read_provenance(folder: Path) -> Provenance:
    with safetensors.safe_open(folder / PROMPT, framework="numpy") as file:
        metadata = file.metadata()
    return read_record(metadata["provenance"], int(metadata["format_version"]))
