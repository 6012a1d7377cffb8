"""What a model card says of a prompt: its input, its decoding and its scores."""

from itertools import compress
from typing import Any

from promptgraft.backbones.fitness import class_name
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.audit import ALARM
from promptgraft.data.example import Example, Task
from promptgraft.errors import InputError
from promptgraft.evaluation.baselines import baseline_warnings
from promptgraft.evaluation.evaluate import Evaluator
from promptgraft.export.card_text import Card, CardScores
from promptgraft.inference.saved_prompts import answer_tokens, answering_recipe, laid_out_for
from promptgraft.progress import announce
from promptgraft.prompts.builtin.overlap import same_task_warnings
from promptgraft.prompts.prompt import Prompt
from promptgraft.prompts.provenance import TaskRecord
from promptgraft.prompts.sharing import hub_id
from promptgraft.settings import DecodeSettings, Recipe
from promptgraft.text.encoding import Encoder, Ranking
from promptgraft.text.task_data import make_encoder
from promptgraft.text.template import judges_options

_NO_WINDOWS = (
    "The scores rest on reading long contexts in windows, which the card's code does not do. "
    "With a shortened context they can be far lower."
)
_NO_SPELLING = (
    "The scores rest on taking characters that the model cannot spell from its input, which the "
    "card's code does not do."
)
_SEARCHED = (
    "These rows also picked it over the bare model and any other start, which flatters a little."
)
_NO_THRESHOLD = (
    "The scores rest on the prompt's threshold for abstaining, which the card's code does not "
    "apply. There, an empty answer or the word unanswerable means that there is none."
)


def card_scores(
    prompt: Prompt, backbone: Backbone, task: Task | None, limit: int | None
) -> CardScores | None:
    """On the test rows of `task`, or else those on record."""
    return _fresh_scores(prompt, task, backbone, limit) if task else _recorded_scores(prompt)


def _recorded_scores(prompt: Prompt) -> CardScores | None:
    record = prompt.provenance
    if record is None or (found := record.generating) is None:
        return None
    kind = "cross-validated" if record.folds else "validation"
    return CardScores(
        where=f"the {found.rows:,} {kind} rows",
        task=record.task.name,
        scoring=record.scoring,
        score=found.score,
        baselines=found.baselines,
        warnings=[
            *_recorded_warnings(prompt),
            *[_NO_THRESHOLD] * (record.abstain_below is not None),
            *[_NO_WINDOWS] * record.task.has_long_contexts,
            *[_NO_SPELLING] * record.task.has_copied_spelling,
            "Each row was answered by a like prompt that was trained without it."
            if record.folds
            else "These rows chose the prompt, so they flatter it.",
            *[_SEARCHED] * (record.search is not None),
            *baseline_warnings(found.score, found.baselines),
        ],
    )


def _fresh_scores(prompt: Prompt, task: Task, backbone: Backbone, limit: int | None) -> CardScores:
    encoder, recipe = card_encoder(prompt, backbone, task)
    settings = {
        "rank_closed_sets": encoder.wording.ranks,  # As the card's code does.
        "max_answer_tokens": answer_tokens(prompt, recipe),
        "long_contexts": "cut",
        "copy_spelling": False,
    }
    found = Evaluator(task, [prompt], settings=settings, limit=limit).run(backbone)
    (result,) = found.results
    announce(result.warnings)  # They can quote an answer or a path, so the card has its own.
    warnings = [
        *_recorded_warnings(prompt),
        *same_task_warnings([prompt], task),
        *[_NO_THRESHOLD] * bool(result.abstain_below),
        *baseline_warnings(result, found.baselines),
    ]
    where = f"{found.n:,} test rows"
    return CardScores(where, found.task, found.scoring, result, found.baselines, warnings)


def _recorded_warnings(prompt: Prompt) -> list[str]:
    if (record := prompt.provenance) is None:
        return []
    return [*(text for text in record.warnings if text.startswith(ALARM)), *record.caveats]


def row_fields(task: Task | TaskRecord | None) -> tuple[str, ...]:
    """Those that any of its rows has, beside the question."""
    fields = ("context", "choices", "candidate")
    if isinstance(task, Task):
        rows = [row for split in (task.unsplit, *task.splits.values()) for row in split]
        return tuple(field for field in fields if any(getattr(row, field) for row in rows))
    if task is None:
        return ("context",)
    return tuple(compress(fields, (task.has_contexts, task.has_choices, task.has_candidates)))


def _sample(prompt: Prompt, scored: Task | None) -> Example:
    """With the fields of the rows that the card's scores come from."""
    task = scored or (prompt.provenance.task if prompt.provenance else None)
    fields = row_fields(task)
    return Example(
        id="",
        question=(task and task.question) or "QUESTION",
        answers=(),
        context="CONTEXT" if "context" in fields else "",
        choices=("FIRST OPTION", "SECOND OPTION") if "choices" in fields else (),
        candidate="CANDIDATE" if "candidate" in fields else "",
    )


def card_encoder(prompt: Prompt, backbone: Backbone, scored: Task | None) -> tuple[Encoder, Recipe]:
    """That of the card's code and scores. It generates its answers wherever it can."""
    sample, recipe = _sample(prompt, scored), answering_recipe(prompt, None, None)
    template, recipe = laid_out_for(
        prompt, [sample], scored.template if scored else None, recipe, None
    )
    recorded = prompt.provenance.task.labels if prompt.provenance else ()
    labels = scored.labels if scored else recorded
    ranking = recipe.override(
        {"rank_closed_sets": recipe.decoding.rank_closed_sets or judges_options(template)}
    )
    wording = make_encoder(backbone.tokenizer, template, ranking, labels).wording
    recipe = recipe.override({"rank_closed_sets": wording.needs_ranking(sample)})
    return make_encoder(backbone.tokenizer, template, recipe, labels), recipe


def adapter_card(
    prompt: Prompt, backbone: Backbone, scores: CardScores | None, scored: Task | None
) -> Card:
    (encoder, recipe), sample = card_encoder(prompt, backbone, scored), _sample(prompt, scored)
    wording, (row,) = encoder.wording, encoder.encode([sample])
    options = wording.options(sample)
    check_rule(row.ranking)
    if prompt.provenance and prompt.provenance.abstain_below is not None:
        announce([_NO_THRESHOLD])
    if prompt.provenance and prompt.provenance.task.has_long_contexts:
        announce([_NO_WINDOWS] * (scored is None))
    if prompt.provenance and prompt.provenance.task.has_copied_spelling:
        announce([_NO_SPELLING] * (scored is None))
    announce(beam_warnings(backbone, recipe.decoding, "PEFT"))
    announce(prompt.provenance.privacy if prompt.provenance else [])
    return Card(
        model=hub_id(backbone.identity.name),
        revision=backbone.identity.revision,
        encoder_decoder=bool(backbone.answer_start),
        model_class=class_name(backbone),
        length=len(prompt.tensor),
        record=prompt.provenance,
        input_text=wording.texts(sample)[0][0],
        opening=row.pairs[0].input[: row.place],
        adds_tokens=not wording.chat,
        ranking=row.ranking,
        answer_lead=backbone.tokenizer.answer_lead,
        end_token=encoder.end_token,
        meanings={w: o for w, o in zip(wording.words(sample), options, strict=True) if w != o},
        answer_start=backbone.answer_start,
        max_input_tokens=encoder.max_input_tokens,
        generation=generation_options(
            backbone, encoder, recipe.decoding, answer_tokens(prompt, recipe)
        ),
        tidy_spaces=recipe.decoding.tidy_spaces,
        scores=scores,
    )


def check_rule(ranking: Ranking | None) -> None:
    if ranking and ranking.rule == "calibrated":
        raise InputError(
            "A model card has no code for rank_by=calibrated. Train with another rank_by."
        )


def beam_warnings(backbone: Backbone, decoding: DecodeSettings, server: str) -> list[str]:
    if backbone.answer_start or not (decoding.no_repeat_ngram or decoding.beams > 1):
        return []
    return [
        f"With this recipe's beams or no_repeat_ngram, {server}'s answers can differ from "
        "these: it counts the input among a decoder-only model's tokens."
    ]


def generation_options(
    backbone: Backbone, encoder: Encoder, decoding: DecodeSettings, length: int
) -> dict[str, Any]:
    """Whole, because a model's own file may ask for sampling or a minimum length."""
    end, lead = backbone.tokenizer.end_token, backbone.answer_start
    ends = [*dict.fromkeys((end, encoder.end_token, *backbone.tokenizer.other_ends))]
    options: dict[str, Any] = {
        "max_new_tokens": length - 1 + len(lead[1:]),
        "eos_token_id": ends if ends[1:] else end,
        "pad_token_id": end,
    }
    options |= dict(zip(("decoder_start_token_id", "forced_bos_token_id"), lead, strict=False))
    if decoding.beams > 1:
        options |= {"num_beams": decoding.beams, "length_penalty": decoding.length_penalty}
    if decoding.no_repeat_ngram:
        options["no_repeat_ngram_size"] = decoding.no_repeat_ngram
    return options
