"""What the caller brings to `select`, and the starts that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from promptgraft.backbones.for_prompts import Hardware, Model
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.answer_format import adopt_labels, with_more_labels
from promptgraft.data.example import Task
from promptgraft.errors import InputError
from promptgraft.prompts.builtin import built_in_sources, pays_with
from promptgraft.prompts.files import find_prompt
from promptgraft.prompts.prompt import Prompt, tensor_digest
from promptgraft.settings import Recipe
from promptgraft.text.layouts import TRUTH
from promptgraft.training.starts import Start


@dataclass(frozen=True)
class SearchRequest:
    task: Task
    sources: Sequence[Prompt]
    start: Start  # One more, as `train` takes it. Fresh if there is none.
    recipe: Recipe
    settings: Mapping[str, Any] | None
    seed: int
    built_in: Sequence[Prompt] = ()  # Of any model.
    earlier: Prompt | None = None  # The prompt to update, which is then the only start.
    model: Model | None = None
    hardware: Hardware = field(default_factory=Hardware)
    files: Mapping[str, str] = field(default_factory=dict)  # Of sources that are not named by them.

    @property
    def prompts(self) -> list[Prompt]:
        """The user's own."""
        return [*self.sources, *self.start.sources, *filter(None, [self.earlier])]

    @property
    def given_starts(self) -> list[Start]:
        starts = [Start((source,)) for source in self.sources]
        is_new = not self.start.is_fresh and self.start.name not in {one.name for one in starts}
        return starts + [self.start] * is_new

    def starts(self, backbone: Backbone) -> list[Start]:
        """The fresh one first."""
        if self.earlier:
            return [Start((self.earlier,))]
        given = {tensor_digest(one.tensor) for one in self.sources}
        built_in = [
            Start((one,))
            for one in self.built_in
            if one.provenance
            and one.provenance.backbone.weights == backbone.identity.weights
            and tensor_digest(one.tensor) not in given
        ]
        if "prompt_length" in (self.settings or {}):
            built_in = [
                one
                for one in built_in
                if len(one.sources[0].tensor) == self.recipe.training.prompt_length
            ]
        rows = len(self.task.splits["train"])
        paying = [one for one in built_in if pays_with(one.sources[0].name, rows)]
        # The others are screened too: where one of them suits best, no source is wanted.
        screened = built_in if paying and not self.given_starts else paying
        return [Start(), *self.given_starts, *screened]


def suitable_sources(task: Task) -> list[Prompt]:
    """The built-in ones, of every model. The most specialised come first."""
    records = [
        record
        for record in built_in_sources().values()
        if task.answer_format in record.formats
        and (task.abstain or not record.abstains)
        and (record.for_reading or not task.asks_anew)
    ]
    has_contexts = any(row.context for row in task.splits["train"])
    ranked = sorted(records, key=lambda record: (not record.abstains, len(record.formats)))
    prompts = [find_prompt(record.name) for record in ranked]
    if task.closed:
        return prompts
    # A source that copies from a context has nothing to teach where there is none, nor the reverse.
    kinds = [(p, p.provenance) for p in prompts if p.provenance]
    return [p for p, of in kinds if has_contexts in {t.has_contexts for t in of.task_records}]


def with_labels_of(earlier: Prompt, task: Task) -> Task:
    """An update keeps every label, whichever of them its rows show, and may add some. A prompt
    that wrote its answers goes on writing them."""
    assert earlier.provenance
    known, answer_format = earlier.provenance.task.labels, earlier.provenance.task.answer_format
    if not known:
        is_inferred = task.labels and not task.format_stated
        return replace(task, answer_format=answer_format, labels=()) if is_inferred else task
    if (adopted := adopt_labels(task, known)).labels == known:
        return adopted
    if known == TRUTH:
        raise InputError(f"{earlier.name} answers only yes or no. For these rows, drop --update.")
    return with_more_labels(task, known)
