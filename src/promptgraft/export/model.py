"""Export prompts as tokens of a standard model folder, with all that a client must know."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import torch

from promptgraft.backbones.fitness import class_name
from promptgraft.backbones.protocol import Backbone
from promptgraft.errors import InputError
from promptgraft.export.card_text import CardScores, ModelCard, render_card
from promptgraft.export.description import Answering
from promptgraft.export.grafting import TOKEN_START, Graft
from promptgraft.export.model_folder import CARD, PROMPTS, staged
from promptgraft.export.served_inputs import Frame, find_frame
from promptgraft.progress import announce
from promptgraft.prompts.builtin import PREFIX
from promptgraft.prompts.files import is_prompt
from promptgraft.prompts.prompt import Prompt
from promptgraft.prompts.sharing import hub_id

_WINDOWS = (
    "Its long contexts were read in windows, which neither a plain server nor the card's code "
    "does. Send only the passage that matters, or its scores can be far lower."
)
_SPELLING = (
    "Some of its answers have characters that the model cannot spell. A plain server and the "
    "card's code drop them."
)
_RANKS = (
    "Its answers were chosen by ranking, as the card's code does. A plain server generates them, "
    "so they can differ, or be none of the options."
)
_MUST_RANK = (
    "Its input does not list the options, so they must be ranked, which a plain server does not "
    "do. The card's code does it in transformers."
)
_THRESHOLD = (
    "It abstains below a confidence threshold, which the card's code applies and a plain server "
    "does not. There, only an empty answer or the word unanswerable means that there is none."
)
_TIED = (
    "vLLM and llama.cpp use this kind of model's embeddings as its output layer, so there it can "
    "write a prompt's tokens. Ban the token_ids of all its prompts with logit_bias."
)


@dataclass(frozen=True)
class Served:
    name: str
    answering: Answering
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
    prompts = [one.answering.prompt for one in served]
    tokens = [
        [f"{TOKEN_START}{quote(one.name, safe='')}:{n}|>" for n in range(len(prompt.tensor))]
        for one, prompt in zip(served, prompts, strict=True)
    ]
    graft, entries = Graft(identity), {}
    with staged(folder) as stage:
        tokenize = graft.save_tokenizer([name for names in tokens for name in names], stage)
        ids = range(graft.first_id, graft.first_id)
        for one, prompt, names in zip(served, prompts, tokens, strict=True):
            ids = range(ids.stop, ids.stop + len(names))
            if not (frame := find_frame(one.answering.kinds, "".join(names), tuple(ids), tokenize)):
                raise InputError(
                    f"The tokenizer of {identity.name} changes the text beside a new token, so no "
                    f"prefix gives the input of {prompt.name}. Export with --to peft instead."
                )
            entries[one.name] = _entry(one.answering, frame, ids, graft.is_tied_by_servers)
        graft.save_model(torch.cat([prompt.tensor for prompt in prompts]), stage)
        card = ModelCard(
            model=hub_id(identity.name),
            revision=identity.revision,
            model_class=class_name(backbone),
            answer_start=backbone.answer_start,
            prompts=entries,
            original_tokens=graft.rows,
            scores={one.name: one.scores for one in served if one.scores},
        )
        (stage / CARD).write_bytes(render_card(card).encode())
        (stage / PROMPTS).write_text(json.dumps(entries, indent=2) + "\n")
    announce(f"{name}: {text}" for name, entry in entries.items() for text in entry["warnings"])


def _entry(answering: Answering, frame: Frame, ids: range, is_tied: bool) -> dict[str, Any]:
    record = answering.prompt.provenance
    entry = answering.description(frame.prefix, frame.ending, len(ids))
    required = {form["ranking"]["required"] for form in entry["inputs"] if form["ranking"]}
    return entry | {
        "add_special_tokens": frame.add_special_tokens,
        "token_ids": {"first": ids.start, "count": len(ids)},
        "stop": [] if answering.backbone.answer_start else ["\n"],
        "warnings": [
            *[_WINDOWS] * bool(record and record.task.has_long_contexts),
            *[_SPELLING] * bool(record and record.task.has_copied_spelling),
            *[_MUST_RANK] * (True in required),
            *[_RANKS] * (False in required),
            *[_THRESHOLD] * (answering.abstain_below is not None),
            *[_TIED] * (is_tied and bool(ids)),
            *answering.decoding_warnings,
            *(record.privacy if record else []),
        ],
    }
