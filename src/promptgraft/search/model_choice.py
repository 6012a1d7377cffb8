"""Which model a search uses. A few rows cannot choose between models, so facts do."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError

from promptgraft.backbones.for_prompts import Model, recorded_revision
from promptgraft.backbones.hardware import choose_device, memory_bytes
from promptgraft.backbones.loading import load_tokenizer, split_revision
from promptgraft.data.splits import sample
from promptgraft.errors import InputError
from promptgraft.evaluation.audit import can_be_written
from promptgraft.progress import logger
from promptgraft.prompts.prompt import Prompt
from promptgraft.search.request import SearchRequest
from promptgraft.text.layouts import usual_layout
from promptgraft.text.task_data import encode_task
from promptgraft.text.tokens import LOST
from promptgraft.text.wording import AlikeOptionsError

USUAL_MODEL = "google/flan-t5-base"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # It also spells any text.

_DOWNLOAD_GIGABYTES = {USUAL_MODEL: 1.0, SMALL_MODEL: 0.3}
_USUAL_MODELS_BYTES = 3.5e9
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 300, 500
_MOST_UNREAD = 0.25  # Of a text's characters.


def choose_model(request: SearchRequest, repeated: Prompt | None) -> Model | None:
    """None stands for the model of the user's prompts."""
    if request.model is not None:
        return request.model
    if theirs := [*request.prompts, *filter(None, [repeated])]:
        if not any(prompt.backbone_name for prompt in theirs):
            raise InputError(f"{theirs[0].name} does not name its model. Give it with --model.")
        return None
    if memory_bytes(choose_device(request.hardware.device)) < _USUAL_MODELS_BYTES:
        reason = "does not fit this machine's memory"
    elif not _spells_the_rows(request):
        reason = "cannot spell these rows"
    else:
        return USUAL_MODEL
    logger.info("%s %s, so the model is %s.", USUAL_MODEL, reason, SMALL_MODEL)
    return SMALL_MODEL


def _spells_the_rows(request: SearchRequest) -> bool:
    """It needs only the tokenizer."""
    tokenizer, task, recipe = load_tokenizer(USUAL_MODEL), request.task, request.recipe
    rows = sample(task.splits["train"], _SAMPLE_ROWS, task.data_seed)
    layout = task.template or usual_layout(tokenizer, [task], recipe)
    try:
        data = encode_task(
            replace(task, splits={"train": rows}, template=layout), tokenizer, recipe
        )
    except AlikeOptionsError:
        return False

    def unread(text: str) -> float:
        read = data.encoder.wording.spelling.as_read(text).replace(LOST, "")
        return 1 - len("".join(read.split())) / len("".join(text.split()))

    texts = ((row.context or row.question)[:_SAMPLE_CHARACTERS] for row in rows)
    return can_be_written(data, recipe.decoding) and fmean(map(unread, texts)) <= _MOST_UNREAD


def state_download(model: Model | None, prompts: list[Prompt]) -> bool:
    """Whether it is still to be fetched. None stands for that of the first prompt."""
    records = [(prompt.backbone_name, prompt.backbone_revision) for prompt in prompts]
    model = model or next(name for name, _ in records if name)
    if not isinstance(model, str) or Path(model).expanduser().is_dir():
        return False
    name, revision = split_revision(model)
    size = _DOWNLOAD_GIGABYTES.get(name)
    file = "model.safetensors" if size else "config.json"  # Others may have shards.
    with suppress(HFValidationError):  # Loading says what is wrong with such a name.
        found = try_to_load_from_cache(
            name, file, None, revision or recorded_revision(name, records)
        )
        if not isinstance(found, str):
            shown = f"{name} ({size:g} GB)" if size else name
            logger.info("Downloading %s. That time is not counted in --minutes.", shown)
            return True
    return False
