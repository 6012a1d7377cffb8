"""All that a client must know to get a prompt's answers, as plain data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Question, Task
from promptgraft.export.grafting import TOKEN_START
from promptgraft.export.served_inputs import STAND_INS, RowKind, described, row_kinds
from promptgraft.inference.saved_prompts import answer_tokens, answering_recipe, laid_out_for
from promptgraft.prompts.prompt import Prompt
from promptgraft.prompts.provenance import TaskRecord
from promptgraft.settings import Recipe
from promptgraft.text.task_data import make_encoder
from promptgraft.text.template import judges_options

_COUNTS_INPUT = (
    "With this recipe's beams or no_repeat_ngram, answers outside promptgraft can differ, also by "
    "the card's code: other code counts the input among a decoder-only model's tokens."
)


@dataclass(frozen=True)
class Answering:
    """How a prompt answers outside promptgraft."""

    prompt: Prompt
    backbone: Backbone
    recipe: Recipe
    kinds: Sequence[RowKind]  # The usual one first.

    @property
    def abstain_below(self) -> float | None:
        return self.prompt.provenance.abstain_below if self.prompt.provenance else None

    @property
    def decoding_warnings(self) -> list[str]:
        decoding = self.recipe.decoding
        searches = bool(decoding.no_repeat_ngram) or decoding.beams > 1
        return [_COUNTS_INPUT] * (searches and not self.backbone.answer_start)

    def description(self, prefix: str, ending: str, added_tokens: int) -> dict[str, Any]:
        """What the cards' code reads. Its inputs have `added_tokens` more than training's text."""
        encoder, abstains = self.kinds[0].encoder, self.abstain_below is not None
        inputs = [described(kind, ending, abstains) for kind in self.kinds]
        reserved = map(re.escape, [*self.backbone.tokenizer.special_tokens, TOKEN_START])
        return {
            "prefix": prefix,
            "template": inputs[0]["template"],
            "layout": encoder.template,
            "inputs": inputs,
            "reserved": "|".join(reserved),
            "max_input_tokens": encoder.max_input_tokens + added_tokens,
            "decoding": self._generation_options(),
            "clean_up_tokenization_spaces": self.recipe.decoding.tidy_spaces,
            "abstain_below": self.abstain_below,
        }

    def _generation_options(self) -> dict[str, Any]:
        tokenizer, decoding = self.backbone.tokenizer, self.recipe.decoding
        end, lead = tokenizer.end_token, self.backbone.answer_start
        ends = [*dict.fromkeys((end, self.kinds[0].encoder.end_token, *tokenizer.other_ends))]
        options: dict[str, Any] = {
            "do_sample": False,
            "num_beams": decoding.beams,
            "max_new_tokens": answer_tokens(self.prompt, self.recipe) - 1 + len(lead[1:]),
            "eos_token_id": ends if ends[1:] else end,
            "pad_token_id": end,
        }
        options |= dict(zip(("decoder_start_token_id", "forced_bos_token_id"), lead, strict=False))
        if decoding.beams > 1:
            options["length_penalty"] = decoding.length_penalty
        if decoding.no_repeat_ngram:
            options["no_repeat_ngram_size"] = decoding.no_repeat_ngram
        return options


def answering(prompt: Prompt, backbone: Backbone, scored: Task | None) -> Answering:
    """As `ask` does. The rows of `scored` decide the usual input, in place of those on record."""
    record = prompt.provenance
    # A client that names no task gets the first, which is the one that `ask` lays its rows out by.
    tasks = [scored or (record.task if record else None)]
    tasks += [one.task for one in record.tasks] if record else []
    usual: dict[str, Any] = {field: STAND_INS[field] for field in _row_fields(tasks[0])}
    recipe, named = answering_recipe(prompt, None, None), scored.template if scored else None
    template, recipe = laid_out_for(prompt, [Question("", "", **usual)], named, recipe, None)
    if judges_options(template):
        recipe = recipe.override({"rank_closed_sets": True})
    kinds = []
    for task in tasks:
        encoder = make_encoder(backbone.tokenizer, template, recipe, task.labels if task else ())
        name, question = (task.name, task.question) if task else (None, None)
        kinds += row_kinds(name, encoder, _row_fields(task), question)
    return Answering(prompt, backbone, recipe, kinds)


def _row_fields(task: Task | TaskRecord | None) -> tuple[str, ...]:
    """Those that any of its rows has, beside the question."""
    fields = ("context", "choices", "candidate")
    if isinstance(task, Task):
        rows = [row for split in (task.unsplit, *task.splits.values()) for row in split]
        return tuple(field for field in fields if any(getattr(row, field) for row in rows))
    if task is None:
        return ("context",)
    return tuple(compress(fields, (task.has_contexts, task.has_choices, task.has_candidates)))
