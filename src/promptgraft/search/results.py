"""What `select` tells its user."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from promptgraft.evaluation.baselines import IN_CONTEXT, NO_PROMPT
from promptgraft.evaluation.display import html_page, score_rows
from promptgraft.evaluation.scored_answers import score_of
from promptgraft.prompts.prompt import Prompt
from promptgraft.prompts.provenance import Score, SearchPlan
from promptgraft.search.models import Untrained
from promptgraft.search.planning import averages_folds
from promptgraft.search.running import BARE, FRESH, WINNER, Found
from promptgraft.training.choosing import Standing, standing_rows
from promptgraft.training.fit import Fit
from promptgraft.training.result import Training, training_of

EXAMPLES = "examples in the input"

_KEPT = {WINNER: "the prompt", FRESH: "the prompt, which is the fresh one"}
_RIVALS = {NO_PROMPT: f"the {BARE}", IN_CONTEXT: EXAMPLES}
_PASSED_OVER = (
    "A fresh prompt scored above the bare model, but no step lowered its loss on the held-out rows "
    "as a whole. That leaves only its random start, so it was passed over."
)


@dataclass(frozen=True)
class Search:
    plan: SearchPlan
    model: str
    untrained: list[Untrained]
    # Of "bare model", "examples in the input", "fresh prompt" and "winner", on the same rows.
    scores: dict[str, Score]
    saved: str  # Which of those the prompt is. Never the examples.
    advice: str


@dataclass(frozen=True)
class Selection:
    winner: str | None  # None when the fresh prompt won: do not transfer.
    winner_file: str | None  # The same, unless it came from a study's folder or is no one file.
    ranking: list[Standing]
    confidence: float  # How surely the winner was ahead of the runner-up, from 0 to 1.
    race_steps: int
    finishing_steps: int
    steps_for_all: int  # What a transfer from every source would take, with no early stop.
    training: Training  # The winner's, to the end.
    search: Search | None = None  # None for a race of given sources alone.

    def _repr_html_(self) -> str:
        if search := self.search:
            table = {search.model: score_rows(search.scores.items(), {})}
            return html_page(table, [search.advice, self.training.method], self.training.warnings)
        race = html_page({"The race": standing_rows(self.ranking)}, [], [])
        return race + self.training._repr_html_()


def selection_of(race: Fit, training: Training, files: Mapping[str, str]) -> Selection:
    """`files` are those of the sources that are not named by them."""
    ranking, (race_steps, finishing_steps) = race.standings(), race.steps_taken()
    winner, fresh = ranking[0].source, race.specs[0]
    each = fresh.training.total_steps(sum(fresh.epoch_rows)) * (1 + (training.folds or 0))
    prompts = {source.name for spec in race.specs for source in spec.adapter.sources}
    return Selection(
        winner=winner,
        winner_file=files.get(winner, winner) if winner and winner in prompts else None,
        ranking=ranking,
        confidence=max((one.winner_ahead or 0.0 for one in ranking[1:2]), default=0.0),
        race_steps=race_steps,
        finishing_steps=finishing_steps,
        steps_for_all=(len(race.specs) - 1) * each,
        training=training,
    )


def search_selection(found: Found, prompt: Prompt, files: Mapping[str, str]) -> Selection:
    training = training_of(prompt, found.kept, [found.card], _method(found))
    if found.passed_over:
        training.warnings.append(_PASSED_OVER)
    examples = found.card.baselines.get(IN_CONTEXT)
    scores = {BARE: found.card.baselines[NO_PROMPT]} | ({EXAMPLES: examples} if examples else {})
    scores |= {name: score_of(found.answers[name]) for name in (FRESH, WINNER)}
    search = Search(
        found.plan, found.pair.names[0], found.untrained, scores, found.kept_name, _advice(found)
    )
    selection = replace(selection_of(found.race, training, files), search=search)
    if found.kept_name == WINNER:
        return selection
    return replace(selection, winner=found.kept.spec.name, winner_file=None)


def _advice(found: Found) -> str:
    card, kept, rows = found.card, found.answers[found.kept_name], len(found.card.held_out.rows)
    other_way = ""
    if IN_CONTEXT in card.baselines and card.lead(kept, IN_CONTEXT).interval[1] < 0:
        other_way = (
            " Examples in the input did clearly better. --from-examples "
            f"{card.in_context_examples} starts a prompt from them, but anyone who has that "
            "prompt can read those rows."
        )
    if found.kept_name == BARE:
        nothing = "nothing that can be saved" if found.passed_over or other_way else "nothing"
        return (
            f"Use the bare model: on these {rows} rows {nothing} clearly beat it, so the saved "
            f"prompt has no tokens and holds only the model and its layout.{other_way}"
        )
    rival, points, (low, high) = card.lead(kept)
    what, side = _KEPT[found.kept_name], "above" if points >= 0 else "below"
    gap = f"{abs(points):.1f} F1 {side} {_RIVALS[rival]} (95% interval {low:+.1f} to {high:+.1f})"
    if low > 0:
        return f"Use {what}: it scores {gap}."
    doubt = other_way or f" {rows} rows are too few to be sure of a gain."
    return f"Use {what}, but check it on new rows: it scores {gap}.{doubt}"


def _method(found: Found) -> str:
    kept, rows, specs = found.kept, len(found.card.held_out.rows), found.race.specs
    how = f"These {rows:,} validation rows chose the winner, so they flatter it."
    if kept.fold_count:
        how = f"Each of the {rows:,} rows was scored by a prompt that the other folds trained "
        how += "and chose."
        if kept.kept.step and averages_folds(kept.spec.training):
            how += " The saved prompt is the mean of the folds' prompts."
    chosen = ["the model and layout"] if len(found.plan.models) > 1 else []
    if found.screened > len(specs) - 1:
        chosen.append("the finalists")
    also = f"{', '.join(chosen)} and " if chosen else ""
    return (
        f"The race ran for up to {specs[0].training.steps:,} step(s). {how} The same rows also "
        f"chose {also}what to save, which flatters a little."
    )
