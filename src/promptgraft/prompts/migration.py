"""Bring the record of an earlier format version to today's, as it is read."""

import json
import re
from typing import Any

from promptgraft.prompts.builtin import built_in_sources
from promptgraft.prompts.provenance import Provenance
from promptgraft.prompts.sharing import hub_id

_QUOTED_ANSWER = re.compile(r"(?<=The answers are imbalanced: ).*(?= is right in )", re.DOTALL)
_FRESH_LENGTHS = {"default": 20, "paper": 100}
_SHORTEST_ROW = 8  # In tokens, with its layout's words and its answer.


def read_record(text: str, version: int) -> Provenance:
    record = json.loads(text)
    if version < 3:
        _from_version_2(record)
    return Provenance.model_validate(record)


def _from_version_1(record: dict[str, Any]) -> None:
    record["settings"] |= {"prompt_place": "first", "long_contexts": "cut", "rank_by": "total"}
    record["seconds"] = record["history"][-1]["seconds"] if record["history"] else 0.0
    if generating := record.get("generating"):
        generating["rows"] = record["task"]["valid_rows"]


def _from_version_2(record: dict[str, Any]) -> None:
    record["scoring"] = record["settings"].get("scoring", "squad")
    record["settings"] |= {"readable_labels": False, "max_listed_labels": 26}
    if record.get("seconds") is None:  # A file of version 1 may have been copied into version 2.
        _from_version_1(record)
    if record["scoring"] == "unicode":  # Then the default. New scores get today's.
        del record["settings"]["scoring"]
    if written := record.get("written"):
        written["examples"] = len(written["examples"])  # They were the rows' ids.
    record["holds_rows"] = bool(written and written["examples"]) or _may_inherit_rows(record)
    record["warnings"] = [_QUOTED_ANSWER.sub("one answer", text) for text in record["warnings"]]
    if plan := record.get("search"):
        _flatten_plan(plan, record)


def _flatten_plan(plan: dict[str, Any], record: dict[str, Any]) -> None:
    """It had a part for each model and layout, of which one was carried out."""
    of_model = [one for one in plan["arenas"] if one["model"] == record["backbone"]["name"]]
    ran = max(
        of_model or plan["arenas"], key=lambda one: one["layout"] == record["task"]["template"]
    )
    plan |= {name: record["settings"][name] for name in ("steps", "batch_size")}
    plan |= {"train_rows": record["task"]["train_rows"], "scored_rows": ran["judged_rows"]}
    plan["examples"] = ran["examples"]
    for one in plan["arenas"]:
        one["model"] = hub_id(one["model"]) or "a local folder"


def _may_inherit_rows(record: dict[str, Any]) -> bool:
    """Version 2 does not say whether a source held rows. One that did is as long as their text,
    and so is every prompt that was trained from it."""
    length = record["settings"]["prompt_length"]
    parents = {parent["digest"] for parent in record.get("parents", ())}
    own_sources = parents - {source.digest for source in built_in_sources().values()}
    return bool(own_sources) and _SHORTEST_ROW <= length != _FRESH_LENGTHS.get(record["recipe"])
