"""Import any readable prompt, or export one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from promptgraft.api.boundary import public
from promptgraft.api.models import as_prompt, several
from promptgraft.api.tasks import Data, PathLike, as_task
from promptgraft.backbones.fitness import check_peft_can_run
from promptgraft.backbones.for_prompts import Hardware, Model, as_backbone
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Task
from promptgraft.errors import InputError
from promptgraft.evaluation.rows import with_trained_labels
from promptgraft.export.card_scores import card_scores
from promptgraft.export.description import answering
from promptgraft.export.model import Served, prompt_names, write_model
from promptgraft.export.model_folder import check_destination
from promptgraft.export.peft_adapter import ADAPTER_FILES, write_adapter
from promptgraft.outputs import check_writable, claim
from promptgraft.progress import announce, show_progress
from promptgraft.prompts.files import SUFFIX, prompt_destination, write_prompt
from promptgraft.prompts.prompt import Prompt, check_backbone, check_same_backbone
from promptgraft.prompts.provenance import HOLDS_ROWS


@public()
def convert(
    prompt: Prompt | PathLike,
    out: PathLike,
    *,
    to: Literal["promptgraft", "peft", "model"] = "promptgraft",
    also: Prompt | PathLike | Sequence[Prompt | PathLike] = (),
    task: Task | Data | None = None,
    model: Model | None = None,
    limit: int | None = None,
    allow_rows: bool = False,
    device: str = "auto",
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Write a prompt as a `.safetensors` file, as a PEFT adapter, or inside a model folder.

    With `to="model"` its vectors, and those of the prompts in `also`, become new tokens of a
    standard model, and `prompts.json` gives each prompt's prefix, layout and decoding settings.
    A folder's model card gives the scores that training recorded or, with `task`, new ones for
    `prompt` on its test rows. `model` names the backbone of a prompt whose file does not.

    A prompt that holds training rows is exported only with `allow_rows`.
    """
    others = several(() if also is None else also)
    if to not in ("promptgraft", "peft", "model"):
        raise InputError(f"Unknown format {to!r}. Choose from: promptgraft, peft, model.")
    if others and to != "model":
        raise InputError("Only a model folder holds several prompts. With --also, add --to model.")
    if to == "promptgraft" and task is not None:
        raise InputError(
            "--task gives the scores of a model card. Add --to peft or --to model, or leave it out."
        )
    if to == "promptgraft" and not Path(out).suffix:
        raise InputError(
            f"{out}: for a folder add --to peft or --to model, and for a file {SUFFIX}."
        )
    path = Path(out).expanduser()
    with claim(path, is_folder=to != "promptgraft"), show_progress(progress):
        if to == "promptgraft":
            prompt_destination(path, overwrite)
            loaded = as_prompt(prompt)
            write_prompt(loaded if model is None else _for_model(loaded, model, device)[0], path)
        elif to == "peft":
            for name in ADAPTER_FILES:
                check_writable(path / name, overwrite)
            loaded, backbone = _for_model(_for_export(prompt, allow_rows), model, device)
            check_peft_can_run(backbone)
            scored = _scored_task(task, loaded)
            how = answering(loaded, backbone, scored)
            write_adapter(how, card_scores(how, scored, limit), path)
        else:
            check_destination(path, overwrite)
            prompts = [_for_export(one, allow_rows) for one in (prompt, *others)]
            names, backbone = prompt_names(prompts), _shared_backbone(prompts, model, device)
            tasks = [_scored_task(task, prompts[0]), *[None] * len(others)]
            served = []
            for name, one, scored in zip(names, prompts, tasks, strict=True):
                how = answering(one, backbone, scored)
                served.append(Served(name, how, card_scores(how, scored, limit)))
            write_model(served, backbone, path)
    return path


def _for_export(prompt: Prompt | PathLike, allow_rows: bool) -> Prompt:
    if (loaded := as_prompt(prompt)).holds_rows and not allow_rows:
        raise InputError(
            f"{loaded.name}: {HOLDS_ROWS} Train one without --from-examples, or pass --allow-rows "
            "to export it with them."
        )
    return loaded


def _scored_task(task: Task | Data | None, prompt: Prompt) -> Task | None:
    return None if task is None else with_trained_labels(as_task(task, [prompt]), [prompt])


def _shared_backbone(prompts: Sequence[Prompt], model: Model | None, device: str) -> Backbone:
    check_same_backbone(prompts)
    backbone = as_backbone(model, prompts, Hardware(device))
    announce([text for prompt in prompts for text in check_backbone(prompt, backbone.identity)])
    return backbone


def _for_model(loaded: Prompt, model: Model | None, device: str) -> tuple[Prompt, Backbone]:
    backbone = _shared_backbone([loaded], model, device)
    name, revision = backbone.identity.name, backbone.identity.revision
    return replace(loaded, model_name=name, model_revision=revision), backbone
