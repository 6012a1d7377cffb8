"""The models, layouts and sources that a search may try."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError

from promptgraft.backbones.for_prompts import Hardware, Model, as_backbone, recorded_revision
from promptgraft.backbones.hardware import choose_device, memory_bytes
from promptgraft.backbones.loading import FetchError, split_revision
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Task
from promptgraft.errors import InputError
from promptgraft.evaluation.audit import can_be_written
from promptgraft.inference.saved_prompts import commonest_layout
from promptgraft.progress import announce, logger
from promptgraft.prompts.builtin import built_in_sources
from promptgraft.prompts.files import find_prompt
from promptgraft.prompts.prompt import Prompt, check_backbone, tensor_digest
from promptgraft.search.models import ModelAndLayout
from promptgraft.settings import Recipe
from promptgraft.text.layouts import likely_layouts
from promptgraft.text.task_data import encode_task
from promptgraft.training.starts import Start

# The likeliest first, each with the gigabytes of its download and of its weights in memory.
MODELS = {
    "google/flan-t5-base": (1.0, 1.0),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (0.3, 0.6),
    "google-t5/t5-base": (0.9, 0.9),
}
_WORKING_GIGABYTES = 2.0
_COPIES = 2  # Loading holds the weights twice, and so does the CPU's fast path.
_SPARE_LAYOUTS = {True: ("lettered", "t5", "paper"), False: ("completion",)}  # Encoder-decoder?


@dataclass(frozen=True)
class SearchRequest:
    """What the caller brings to a search."""

    task: Task
    sources: Sequence[Prompt]
    start: Start  # One more, as `train` takes it. Fresh if there is none.
    recipe: Recipe
    settings: Mapping[str, Any] | None
    seed: int
    built_in: bool = True
    model: Model | None = None
    hardware: Hardware = field(default_factory=Hardware)
    files: Mapping[str, str] = field(default_factory=dict)  # Of sources that are not named by them.

    @property
    def prompts(self) -> list[Prompt]:
        return [*self.sources, *self.start.sources]


def suitable_sources(task: Task) -> list[Prompt]:
    """The built-in ones, of every model. The most specialised come first."""
    records = [
        record
        for record in built_in_sources().values()
        if task.answer_format in record.formats and (task.abstain or not record.abstains)
    ]
    has_contexts = any(row.context for row in task.splits["train"])
    ranked = sorted(records, key=lambda record: (not record.abstains, len(record.formats)))
    prompts = [find_prompt(record.name) for record in ranked]
    if task.closed:
        return prompts
    # A source that copies from a context has nothing to teach where there is none, nor the reverse.
    kinds = [(p, p.provenance) for p in prompts if p.provenance]
    return [p for p, of in kinds if has_contexts in {t.has_contexts for t in of.task_records}]


def fitting_models(device: str) -> list[str]:
    """All that fit the memory together, and the smallest if none does."""
    free, found = float(memory_bytes(choose_device(device))), []
    for name, (_, gigabytes) in MODELS.items():
        if (left := free - _COPIES * gigabytes * 1e9) >= _WORKING_GIGABYTES * 1e9:
            free = left
            found.append(name)
    return found or [min(MODELS, key=lambda name: MODELS[name][1])]


def state_downloads(models: Sequence[Model | None], prompts: Sequence[Prompt]) -> bool:
    """Whether a model is still to be fetched. None stands for that of the first prompt."""
    records, absent = [(p.backbone_name, p.backbone_revision) for p in prompts], []
    for model in (model or next(name for name, _ in records if name) for model in models):
        if not isinstance(model, str) or Path(model).expanduser().is_dir():
            continue
        name, revision = split_revision(model)
        revision = revision or recorded_revision(name, records)
        file = "model.safetensors" if name in MODELS else "config.json"  # Others may have shards.
        with suppress(HFValidationError):  # Loading says what is wrong with such a name.
            if not isinstance(try_to_load_from_cache(name, file, None, revision), str):
                absent.append(f"{name} ({MODELS[name][0]:g} GB)" if name in MODELS else name)
    if absent:
        logger.info("Downloading %s. That time is not counted in --minutes.", ", ".join(absent))
    return bool(absent)


def load_models(
    models: Sequence[Model | None], prompts: Sequence[Prompt], hardware: Hardware
) -> list[Backbone]:
    """The first must load if it is the user's. A search goes on without a built-in one."""
    loaded: dict[str, Backbone] = {}
    failures = []
    for model in models:
        try:
            backbone = as_backbone(model, prompts, hardware)
        except FetchError as error:
            if model not in MODELS:
                raise
            failures.append(error)
            continue
        loaded.setdefault(backbone.identity.weights, backbone)
    if not loaded:
        raise failures[0]
    announce(f"{error} The search goes on without it." for error in failures)
    return [*loaded.values()]


def pairs_of(
    backbones: Sequence[Backbone], request: SearchRequest, built_in: list[Prompt]
) -> list[ModelAndLayout]:
    """In the order in which they get time. The user's prompts belong to the first model."""
    found: list[ModelAndLayout] = []
    refusals = []
    for number, backbone in enumerate(backbones):
        mine = request if number == 0 else _without_prompts(request)
        announce(text for one in mine.prompts for text in check_backbone(one, backbone.identity))
        given = {tensor_digest(one.tensor) for one in mine.sources}
        fitting = [
            one
            for one in built_in
            if one.provenance
            and one.provenance.backbone.weights == backbone.identity.weights
            and tensor_digest(one.tensor) not in given
        ]
        sources, given_start = (
            (*mine.sources, *fitting),
            None if mine.start.is_fresh else mine.start,
        )
        for template, recipe, spare in _layouts(backbone, mine):
            try:
                task = replace(request.task, template=template)
                data = encode_task(task, backbone.tokenizer, recipe)
                pair = ModelAndLayout(
                    backbone, data, recipe, request.seed, sources, given_start, spare
                )
                pair.held_out_rows(1)  # It writes out the user's start, which may not fit.
            except InputError as error:
                refusals.append(error)
                continue
            if not any(_alike(pair, other) for other in found):
                found.append(pair)
    if not any(not pair.spare for pair in found):
        raise refusals[0]
    return sorted(_able_to_write(found), key=lambda pair: pair.spare)


def _able_to_write(pairs: list[ModelAndLayout]) -> list[ModelAndLayout]:
    """Those whose model can spell the answers. If none can, the audit says so."""
    models = {pair.names[0]: pair for pair in pairs if not pair.spare}
    if len(models) == 1:
        return pairs
    able = [name for name, one in models.items() if can_be_written(one.data, one.recipe.decoding)]
    for name in models.keys() - able if able else ():
        logger.info("%s cannot spell these answers, so the search goes on without it.", name)
    return [pair for pair in pairs if pair.names[0] in able] or pairs


def _without_prompts(request: SearchRequest) -> SearchRequest:
    return replace(request, sources=(), start=replace(request.start, sources=()))


def _layouts(backbone: Backbone, request: SearchRequest) -> list[tuple[str | None, Recipe, bool]]:
    """Each with its recipe, and whether it is spare. That of the user's prompts comes first."""
    task, recipe, tokenizer = request.task, request.recipe, backbone.tokenizer
    if not recipe.limits.choose_layout:
        return [(task.template, recipe, False)]
    found: list[tuple[str | None, Recipe, bool]] = []
    if request.prompts:
        inherited, kept = commonest_layout(request.prompts, task.splits["train"])
        if task.template in (None, inherited or tokenizer.fixed_layout):
            found.append((inherited, recipe.override(kept | dict(request.settings or {})), False))
    if task.template:
        return found or [(task.template, recipe, False)]
    likely = likely_layouts(tokenizer, [task])
    spare = _SPARE_LAYOUTS[bool(backbone.answer_start)]
    return [*found, *((name, recipe, name not in likely) for name in (*likely, *spare))]


def _alike(one: ModelAndLayout, other: ModelAndLayout) -> bool:
    """Two layouts may differ only for another kind of row."""
    same_rows = one.data.rows["train"] == other.data.rows["train"]
    return one.backbone is other.backbone and (one.names == other.names or same_rows)
