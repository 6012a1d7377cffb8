"""The scores on a model card, and what they rest on."""

from promptgraft.data.audit import ALARM
from promptgraft.data.example import Task
from promptgraft.evaluation.baselines import baseline_warnings
from promptgraft.evaluation.evaluate import Evaluator
from promptgraft.export.card_text import CardScores
from promptgraft.export.description import Answering
from promptgraft.inference.saved_prompts import answer_tokens
from promptgraft.progress import announce
from promptgraft.prompts.builtin.overlap import same_task_warnings
from promptgraft.prompts.prompt import Prompt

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
_GENERATED = (
    "The scores on record are those of generated answers, as a plain server gives them. The "
    "card's code ranks the options instead. To score that, pass --task to convert."
)
_OTHER_THRESHOLD = (
    "The scores rest on a threshold for abstaining that was chosen for these rows. The prompt has "
    "none, so the card's code always answers."
)
_NEVER_ABSTAINED = "For these scores it had to answer every row, and the card's code may abstain."


def card_scores(answering: Answering, task: Task | None, limit: int | None) -> CardScores | None:
    """On the test rows of `task`, or else those on record."""
    return _fresh_scores(answering, task, limit) if task else _recorded_scores(answering)


def unlike_card_code(answering: Answering) -> list[str]:
    """What the scores on record rest on, and the card's code does otherwise."""
    if (record := answering.prompt.provenance) is None:
        return []
    usual = answering.kinds[0]
    generated = usual.row.ranking and not usual.encoder.wording.needs_ranking(usual.sample)
    return [
        *[_GENERATED] * bool(generated and record.generating and not record.generating.as_asked),
        *[_NO_WINDOWS] * record.task.has_long_contexts,
        *[_NO_SPELLING] * record.task.has_copied_spelling,
    ]


def _recorded_scores(answering: Answering) -> CardScores | None:
    record = answering.prompt.provenance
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
            *_recorded_warnings(answering.prompt),
            *unlike_card_code(answering),
            "Each row was answered by a like prompt that was trained without it."
            if record.folds
            else "These rows chose the prompt, so they flatter it.",
            *[_SEARCHED] * (record.search is not None),
            *baseline_warnings(found.score, found.baselines),
        ],
        is_recorded=True,
    )


def _fresh_scores(answering: Answering, task: Task, limit: int | None) -> CardScores:
    prompt, recipe = answering.prompt, answering.recipe
    settings = {  # As the card's code does.
        "rank_closed_sets": recipe.decoding.rank_closed_sets,
        "max_answer_tokens": answer_tokens(prompt, recipe),
        "long_contexts": "cut",
        "copy_spelling": False,
    }
    found = Evaluator(task, [prompt], settings=settings, limit=limit).run(answering.backbone)
    (result,) = found.results
    announce(result.warnings)  # They can quote an answer or a path, so the card has its own.
    own = answering.abstain_below
    warnings = [
        *_recorded_warnings(prompt),
        *same_task_warnings([prompt], task),
        *[_OTHER_THRESHOLD] * (own is None and task.abstain),
        *[_NEVER_ABSTAINED] * (own is not None and not task.abstain),
        *baseline_warnings(result, found.baselines),
    ]
    where = f"{found.n:,} test rows"
    return CardScores(where, found.task, found.scoring, result, found.baselines, warnings)


def _recorded_warnings(prompt: Prompt) -> list[str]:
    if (record := prompt.provenance) is None:
        return []
    return [*(text for text in record.warnings if text.startswith(ALARM)), *record.caveats]
