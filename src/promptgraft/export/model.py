"""Export prompts as tokens of a standard model folder, with all that a client must know."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import torch

from promptgraft.backbones.fitness import class_name
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Task
from promptgraft.errors import InputError
from promptgraft.export.card_text import CardScores, ModelCard, render_card
from promptgraft.export.cards import (
    beam_warnings,
    card_encoder,
    check_rule,
    generation_options,
    row_fields,
)
from promptgraft.export.grafting import TOKEN_START, Graft
from promptgraft.export.model_folder import CARD, PROMPTS, staged
from promptgraft.export.served_inputs import Frame, RowKind, described, find_frame, row_kinds
from promptgraft.inference.saved_prompts import answer_tokens, answering_recipe
from promptgraft.progress import announce
from promptgraft.prompts.builtin import PREFIX
from promptgraft.prompts.files import is_prompt
from promptgraft.prompts.prompt import Prompt
from promptgraft.prompts.sharing import hub_id
from promptgraft.settings import Recipe
from promptgraft.text.task_data import make_encoder
from promptgraft.text.template import judges_options

_WINDOWS = (
    "Its long contexts were read in windows, which a plain server does not do. Send only the "
    "passage that matters, or its scores can be far lower."
)
_SPELLING = (
    "Some of its answers have characters that the model cannot spell. A plain server drops them."
)
_RANKS = (
    "Its answers were chosen by ranking, and a plain server generates them. They can differ, or "
    "be none of the options."
)
_MUST_RANK = (
    "Its input does not list the options, so they must be ranked, which a plain server does not "
    "do. The card's code does it in transformers."
)
_THRESHOLD = (
    "It abstains below a confidence threshold, which a plain server does not apply. There, only "
    "an empty answer or the word unanswerable means that there is none."
)


@dataclass(frozen=True)
class Served:
    name: str
    prompt: Prompt
    task: Task | None  # Its rows then decide the usual input, in place of those on record.
    scores: CardScores | None


def prompt_names(prompts: Sequence[Prompt]) -> list[str]:
    """A file's name without its ending, a folder's name, or the name of a prompt in memory."""
    names: dict[str, Prompt] = {}
    for prompt in prompts:
        path = Path(os.path.abspath(prompt.name))
        name = path.stem if is_prompt(path) and not path.is_dir() else path.name
        name = name.removeprefix(PREFIX)
        if name in names:
            raise InputError(
                f"{names[name].name} and {prompt.name} would both be named {name!r} in {PROMPTS}. "
                "Rename one, or give it only once."
            )
        names[name] = prompt
    return [*names]


def write_model(served: Sequence[Served], backbone: Backbone, folder: Path) -> None:
    identity = backbone.identity
    if Path(identity.name) == folder.resolve():
        raise InputError(f"{folder} is the prompt's backbone. Name another folder.")
    inputs = [_inputs(one, backbone) for one in served]
    tokens = [
        [f"{TOKEN_START}{quote(one.name, safe='')}:{n}|>" for n in range(len(one.prompt.tensor))]
        for one in served
    ]
    graft, entries = Graft(identity), {}
    with staged(folder) as stage:
        tokenize = graft.save_tokenizer([name for names in tokens for name in names], stage)
        ids = range(graft.first_id, graft.first_id)
        for one, names, (kinds, recipe) in zip(served, tokens, inputs, strict=True):
            ids = range(ids.stop, ids.stop + len(names))
            if not (frame := find_frame(kinds, "".join(names), tuple(ids), tokenize)):
                raise InputError(
                    f"The tokenizer of {identity.name} changes the text beside a new token, so no "
                    f"prefix gives the input of {one.prompt.name}. Export with --to peft instead."
                )
            entries[one.name] = _entry(one.prompt, kinds, recipe, frame, ids, backbone)
        graft.save_model(torch.cat([one.prompt.tensor for one in served]), stage)
        card = ModelCard(
            model=hub_id(identity.name),
            revision=identity.revision,
            model_class=class_name(backbone),
            answer_start=backbone.answer_start,
            prompts=entries,
            scores={one.name: one.scores for one in served if one.scores},
        )
        (stage / CARD).write_bytes(render_card(card).encode())
        (stage / PROMPTS).write_text(json.dumps(entries, indent=2) + "\n")
    announce(f"{name}: {text}" for name, entry in entries.items() for text in entry["warnings"])


def _inputs(one: Served, backbone: Backbone) -> tuple[list[RowKind], Recipe]:
    """The kinds of row that it knows, each laid out as `eval` does it."""
    encoder, recipe = card_encoder(one.prompt, backbone, one.task)
    ranks = answering_recipe(one.prompt, None, None).decoding.rank_closed_sets
    recipe = recipe.override({"rank_closed_sets": ranks or judges_options(encoder.template)})
    record = one.prompt.provenance
    # A client that names no task gets the first, which is the one that `ask` lays its rows out by.
    tasks = [one.task or (record.task if record else None)]
    tasks += [one_task.task for one_task in record.tasks] if record else []
    kinds = []
    for task in tasks:
        labels, fields = task.labels if task else (), row_fields(task)
        closed = bool(labels) or "choices" in fields
        of_task = make_encoder(backbone.tokenizer, encoder.template, recipe, labels, closed)
        name, question = (task.name, task.question) if task else (None, None)
        kinds += row_kinds(name, of_task, fields, question)
    for kind in kinds:
        if kind.encoder.wording.needs_ranking(kind.sample):
            check_rule(kind.row.ranking)
    return kinds, recipe


def _entry(
    prompt: Prompt,
    kinds: Sequence[RowKind],
    recipe: Recipe,
    frame: Frame,
    ids: range,
    backbone: Backbone,
) -> dict[str, Any]:
    record, encoder = prompt.provenance, kinds[0].encoder
    inputs = [described(kind, frame) for kind in kinds]
    required = {form["ranking"]["required"] for form in inputs if form["ranking"]}
    abstain_below = record.abstain_below if record else None
    reserved = map(re.escape, [*backbone.tokenizer.special_tokens, TOKEN_START])
    length = answer_tokens(prompt, recipe)
    return {
        "prefix": frame.prefix,
        "template": inputs[0]["template"],
        "add_special_tokens": frame.add_special_tokens,
        "layout": encoder.template,
        "inputs": inputs,
        "reserved": "|".join(reserved),
        "max_input_tokens": encoder.max_input_tokens + len(ids),
        "token_ids": {"first": ids.start, "count": len(ids)},
        "decoding": {"do_sample": False, "num_beams": 1}
        | generation_options(backbone, encoder, recipe.decoding, length),
        "stop": [] if backbone.answer_start else ["\n"],
        "clean_up_tokenization_spaces": recipe.decoding.tidy_spaces,
        "abstain_below": abstain_below,
        "warnings": [
            *[_WINDOWS] * bool(record and record.task.has_long_contexts),
            *[_SPELLING] * bool(record and record.task.has_copied_spelling),
            *[_MUST_RANK] * (True in required),
            *[_RANKS] * (False in required),
            *[_THRESHOLD] * (abstain_below is not None),
            *beam_warnings(backbone, recipe.decoding, "a server"),
            *(record.privacy if record else []),
        ],
    }
