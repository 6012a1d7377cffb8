"""Import any readable prompt, or export one."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch

from promptgraft.api.boundary import public
from promptgraft.api.evaluating import evaluate
from promptgraft.api.models import (
    Model,
    answer_tokens,
    answering_recipe,
    as_backbone,
    as_prompt,
    laid_out_for,
)
from promptgraft.api.tasks import Data, PathLike, as_task
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.audit import ALARM
from promptgraft.data.baselines import baseline_warnings
from promptgraft.data.encoding import Encoder
from promptgraft.data.example import Example, Task
from promptgraft.data.template import judges_options
from promptgraft.errors import InputError
from promptgraft.outputs import check_writable, claim, write_atomically
from promptgraft.progress import announce
from promptgraft.prompts.adapters import adapter_files
from promptgraft.prompts.files import ADAPTER_RECORD, SUFFIX, prompt_destination, write_prompt
from promptgraft.prompts.foreign import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from promptgraft.prompts.prompt import Prompt, check_backbone
from promptgraft.reporting.card import Card, CardScores, render_card
from promptgraft.tuning.settings import DecodeSettings, Recipe
from promptgraft.tuning.task_data import make_encoder

_CARD = "README.md"
_NO_WINDOWS = (
    "The scores rest on reading long contexts in windows, which the card's code does not do. "
    "With a shortened context they can be far lower."
)
_NO_THRESHOLD = (
    "The scores rest on the prompt's threshold for abstaining, which the card's code does not "
    "apply. There, an empty answer means that there is none."
)


@public()
def convert(
    prompt: Prompt | PathLike,
    out: PathLike,
    *,
    to: Literal["promptgraft", "peft"] = "promptgraft",
    task: Task | Data | None = None,
    model: Model | None = None,
    limit: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Write a prompt as a `.safetensors` file or, with `to="peft"`, as an adapter's folder.

    The adapter's model card gives the scores that training recorded or, with `task`, new ones on
    its test rows. `model` names the backbone of a prompt whose file does not.
    """
    if to not in ("promptgraft", "peft"):
        raise InputError(f"Unknown format {to!r}. Choose from: promptgraft, peft.")
    if to == "promptgraft" and task is not None:
        raise InputError("--task gives the scores of a model card. Add --to peft, or leave it out.")
    if to == "promptgraft" and not Path(out).suffix:
        raise InputError(f"{out}: for an adapter's folder add --to peft, and for a file {SUFFIX}.")
    path = Path(out).expanduser()
    with claim(path, is_folder=to == "peft"):
        if to == "promptgraft":
            prompt_destination(path, overwrite)
            loaded = as_prompt(prompt)
            write_prompt(loaded if model is None else _for_model(loaded, model, device)[0], path)
            return path
        for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS, ADAPTER_RECORD, _CARD):
            check_writable(path / name, overwrite)
        loaded, backbone = _for_model(as_prompt(prompt), model, device)
        files = _adapter(loaded, backbone, None if task is None else as_task(task), limit, progress)
        for name, content in files.items():
            write_atomically(path / name, content)
    return path


def _for_model(loaded: Prompt, model: Model | None, device: str) -> tuple[Prompt, Backbone]:
    backbone = as_backbone(model, [loaded], device, "fp32", "auto")
    announce(check_backbone(loaded, backbone.identity))
    name, revision = backbone.identity.name, backbone.identity.revision
    return replace(loaded, model_name=name, model_revision=revision), backbone


def _adapter(
    loaded: Prompt, backbone: Backbone, scored: Task | None, limit: int | None, progress: bool
) -> dict[str, bytes]:
    scores = (
        _test_scores(loaded, scored, backbone, limit, progress)
        if scored
        else _recorded_scores(loaded)
    )
    if scores is None:
        announce(["The card has no scores, since the prompt records none. Pass --task."])
    card = _card(loaded, backbone, scores, scored)
    opening = backbone.token_embeddings()[[*card.opening]].to("cpu", torch.float32)
    files = adapter_files(loaded, opening, backbone.identity, card.encoder_decoder)
    return {**files, _CARD: render_card(card).encode()}


def _recorded_scores(prompt: Prompt) -> CardScores | None:
    record = prompt.provenance
    if record is None or (found := record.generating) is None:
        return None
    return CardScores(
        where=f"the {record.task.valid_rows:,} validation rows",
        task=record.task.name,
        score=found.score,
        baselines=found.baselines,
        warnings=[
            *(warning for warning in record.warnings if warning.startswith(ALARM)),
            *record.caveats,
            *[_NO_THRESHOLD] * (record.abstain_below is not None),
            *[_NO_WINDOWS] * record.task.has_long_contexts,
            "These rows chose the prompt, so they flatter it.",
            *baseline_warnings(found.score, found.baselines),
        ],
    )


def _test_scores(
    prompt: Prompt, task: Task, backbone: Backbone, limit: int | None, progress: bool
) -> CardScores:
    encoder, recipe = _encoder(prompt, backbone, task)
    settings = {
        "rank_closed_sets": encoder.wording.ranks,  # As the card's code does.
        "max_answer_tokens": answer_tokens(prompt, recipe),
        "long_contexts": "cut",
    }
    found = evaluate(
        task, prompt, model=backbone, settings=settings, limit=limit, progress=progress
    )
    (result,) = found.results
    warnings = result.warnings + [_NO_THRESHOLD] * (result.abstain_below is not None)
    return CardScores(f"{found.n:,} test rows", found.task, result, found.baselines, warnings)


def _sample(prompt: Prompt, scored: Task | None) -> Example:
    """With the fields of the rows that the card's scores come from."""
    context, choices, candidate = True, False, False
    if scored:
        rows = [row for split in (scored.unsplit, *scored.splits.values()) for row in split]
        context, choices, candidate = (
            any(getattr(row, field) for row in rows)
            for field in ("context", "choices", "candidate")
        )
    elif record := prompt.provenance:
        task = record.task
        context, choices, candidate = task.has_contexts, task.has_choices, task.has_candidates
    return Example(
        id="",
        question="QUESTION",
        answers=(),
        context="CONTEXT" if context else "",
        choices=("FIRST OPTION", "SECOND OPTION") if choices else (),
        candidate="CANDIDATE" if candidate else "",
    )


def _encoder(prompt: Prompt, backbone: Backbone, scored: Task | None) -> tuple[Encoder, Recipe]:
    """That of the card's code and scores. It generates its answers wherever it can."""
    sample, recipe = _sample(prompt, scored), answering_recipe(prompt, None, None)
    template, recipe = laid_out_for(
        prompt, [sample], scored.template if scored else None, recipe, None
    )
    own = prompt.provenance.task.labels if prompt.provenance else ()
    labels = scored.labels if scored else own
    ranking = recipe.override(
        {"rank_closed_sets": recipe.decoding.rank_closed_sets or judges_options(template)}
    )
    wording = make_encoder(backbone.tokenizer, template, ranking, labels).wording
    recipe = recipe.override({"rank_closed_sets": wording.needs_ranking(sample)})
    return make_encoder(backbone.tokenizer, template, recipe, labels), recipe


def _card(
    prompt: Prompt, backbone: Backbone, scores: CardScores | None, scored: Task | None
) -> Card:
    (encoder, recipe), sample = _encoder(prompt, backbone, scored), _sample(prompt, scored)
    wording, (row,) = encoder.wording, encoder.encode([sample])
    options, form = wording.options(sample), wording.form(sample)
    if row.contest and row.contest.rule == "calibrated":
        raise InputError(
            "A model card has no code for rank_by=calibrated. Train with another rank_by."
        )
    if prompt.provenance and prompt.provenance.abstain_below is not None:
        announce([_NO_THRESHOLD])
    if prompt.provenance and prompt.provenance.task.has_long_contexts:
        announce([_NO_WINDOWS] * (scored is None))
    encoder_decoder = bool(backbone.answer_start)
    if not encoder_decoder and (recipe.decoding.no_repeat_ngram or recipe.decoding.beams > 1):
        announce(
            [
                "With this recipe's beams or no_repeat_ngram, PEFT's answers can differ from "
                "these: it counts the input among a decoder-only model's tokens."
            ]
        )
    return Card(
        model=backbone.identity.name,
        revision=backbone.identity.revision,
        encoder_decoder=encoder_decoder,
        length=len(prompt.tensor),
        record=prompt.provenance,
        input_text=wording.texts(sample)[0][0],
        opening=row.pairs[0].input[: row.place],
        adds_tokens=not wording.chat,
        contest=row.contest,
        answer_lead=backbone.tokenizer.answer_lead,
        end_token=encoder.end_token,
        meanings={w: o for w, o in zip(form.words(options), options, strict=True) if w != o},
        answer_start=backbone.answer_start,
        max_input_tokens=recipe.limits.max_input_tokens,
        generation=_generation(backbone, encoder, recipe.decoding, answer_tokens(prompt, recipe)),
        tidy_spaces=recipe.decoding.tidy_spaces,
        scores=scores,
    )


def _generation(
    backbone: Backbone, encoder: Encoder, decoding: DecodeSettings, length: int
) -> dict[str, Any]:
    """Whole, because a model's own file may ask for sampling or a minimum length."""
    end, lead = backbone.tokenizer.end_token, backbone.answer_start
    options: dict[str, Any] = {
        "max_new_tokens": length - 1 + len(lead[1:]),
        "eos_token_id": end if end == encoder.end_token else [end, encoder.end_token],
        "pad_token_id": end,
    }
    options |= dict(zip(("decoder_start_token_id", "forced_bos_token_id"), lead, strict=False))
    if decoding.beams > 1:
        options |= {"num_beams": decoding.beams, "length_penalty": decoding.length_penalty}
    if decoding.no_repeat_ngram:
        options["no_repeat_ngram_size"] = decoding.no_repeat_ngram
    return options
