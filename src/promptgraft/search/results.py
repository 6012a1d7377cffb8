"""What `select` tells its user."""

from collections.abc import Mapping
from dataclasses import dataclass

from promptgraft.evaluation.display import html_page, score_rows
from promptgraft.prompts.provenance import Score, SearchPlan
from promptgraft.training.choosing import Standing, standing_rows
from promptgraft.training.fit import Fit
from promptgraft.training.result import Training


@dataclass(frozen=True)
class Untrained:
    start: str | None
    loss: float


@dataclass(frozen=True)
class Search:
    plan: SearchPlan
    model: str
    untrained: list[Untrained]  # Where several starts were screened. The best comes first.
    # Of "winner", "bare model" and any other rival, on the same rows.
    scores: dict[str, Score]
    saved: str  # "winner" or "bare model".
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
            table |= self.training.breakdown.tables() if self.training.breakdown else {}
            return html_page(table, [search.advice, self.training.method], self.training.warnings)
        race = html_page({"The race": standing_rows(self.ranking)}, [], [])
        return race + self.training._repr_html_()


def selection_of(race: Fit, training: Training, files: Mapping[str, str]) -> Selection:
    """`files` are those of the sources that are not named by them."""
    ranking, (race_steps, finishing_steps) = race.standings(), race.steps_taken()
    winner = ranking[0].source
    prompts = {source.name for spec in race.specs for source in spec.adapter.sources}
    return Selection(
        winner=winner,
        winner_file=files.get(winner, winner) if winner and winner in prompts else None,
        ranking=ranking,
        confidence=max((one.winner_ahead or 0.0 for one in ranking[1:2]), default=0.0),
        race_steps=race_steps,
        finishing_steps=finishing_steps,
        steps_for_all=(len(race.specs) - 1) * race.steps_alone,
        training=training,
    )
