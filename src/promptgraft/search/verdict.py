"""What a search saves, and what it advises."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from promptgraft.backbones.embedder import EMBEDDER
from promptgraft.evaluation.baselines import IN_CONTEXT, NO_PROMPT
from promptgraft.evaluation.held_out import Answers
from promptgraft.evaluation.intervals import clearly_above_0
from promptgraft.evaluation.scorecard import Margin, Scorecard, margin
from promptgraft.evaluation.scored_answers import ScoredAnswer, f1_gaps, score_of
from promptgraft.prompts.provenance import Score, SearchPlan
from promptgraft.search.planning import shortfall
from promptgraft.training.adapters import PlainPrompt
from promptgraft.training.fit import Fitted
from promptgraft.training.optimizer import Snapshot
from promptgraft.training.result import method_of
from promptgraft.training.spec import RunSpec

WINNER, BARE, EXAMPLES = "winner", "bare model", "examples in the input"
NEAREST_MEAN, EARLIER = "nearest class mean", "earlier prompt"

_BARE_MODELS_LEAD = 1  # In standard errors.


@dataclass(frozen=True, eq=False)
class Contest:
    """The winner of the training and its rivals, on the same held-out rows."""

    card: Scorecard
    found: Mapping[str, list[ScoredAnswer]]  # The winner's answers, and of rivals not on the card.
    is_trained: bool  # Whether any step beat its start.
    began_random: bool

    @cached_property
    def answers(self) -> dict[str, list[ScoredAnswer]]:
        names = {NO_PROMPT: BARE, IN_CONTEXT: EXAMPLES}
        on_card = {names[name]: one.scored for name, one in self.card.model_baselines.items()}
        return {**on_card, **self.found}

    @cached_property
    def scores(self) -> dict[str, Score]:
        return {name: score_of(answers) for name, answers in self.answers.items()}

    @cached_property
    def saved(self) -> str:
        """Few rows seldom prove a real gain, so the bare model has to do the proving."""
        gaps = f1_gaps(self.answers[BARE], self.answers[WINNER])
        is_noise = self.began_random and not self.is_trained  # If that leads, it is luck.
        return BARE if is_noise or clearly_above_0(gaps, _BARE_MODELS_LEAD) else WINNER

    def advice(self, plan: SearchPlan) -> str:
        sentences = [self._on_use(), self._on_update(), *self._on_rivals(), shortfall(plan)]
        return " ".join(filter(None, sentences))

    def method(self, fitted: Fitted, was_screened: bool) -> str:
        rows = len(self.card.held_out.rows)
        how = (
            f"The {rows:,} scored rows were set apart, so they neither trained it nor chose a step."
        )
        if self.saved == BARE:
            how = f"The bare model was scored on {rows:,} rows."
        elif fitted.fold_count:
            how = method_of(fitted)
        elif self.card.held_out.rows is fitted.folds.held_out[0].rows:
            how = f"These {rows:,} validation rows chose the step, so they flatter it."
        screened = was_screened and fitted.fold_count and self.saved == WINNER
        return how + " The same rows also picked the start, which flatters a little." * bool(
            screened
        )

    def _margin(self, rival: str) -> Margin:
        return margin(self.answers[self.saved], self.answers[rival], rival)

    def _on_use(self) -> str:
        score, rows = self.scores[self.saved], len(self.card.held_out.rows)
        name, trivial = max(self.card.trivial.items(), key=lambda pair: pair[1].f1)
        no_tokens = "The saved prompt has no tokens, and holds only the model and its layout."
        if score.f1_interval[0] <= trivial.f1:
            doubt = (
                f"Do not rely on this yet. These {rows:,} rows cannot tell its F1 of "
                f"{score.f1:.1f} from the {trivial.f1:.1f} of '{name}', which needs no model."
            )
            return f"{doubt} {no_tokens}" if self.saved == BARE else doubt
        if self.saved == BARE:
            return (
                f"Use the bare model: training did not beat it on these {rows:,} rows. {no_tokens}"
            )
        gap = self._margin(BARE)
        if gap.interval[0] > 0:
            return f"Use the prompt: it scores {_in_words(gap)}."
        return (
            f"Use the prompt, but check it on new rows: it scores {_in_words(gap)}. "
            f"{rows:,} rows are too few to be sure of a gain."
        )

    def _on_update(self) -> str:
        if EARLIER not in self.answers:
            return ""
        gap, rows = self._margin(EARLIER), len(self.card.held_out.rows)
        if self.saved == WINNER and not self.is_trained:
            verdict = "Training did not improve the earlier prompt, so its vectors are kept"
        elif gap.interval[0] > 0:
            verdict = "The new prompt is better"
        elif gap.points > 0:
            verdict = "The new prompt is probably better"
        else:
            verdict = "The new prompt is no better"
        return f"{verdict}: on {rows:,} new rows it scores {_in_words(gap)}."

    def _on_rivals(self) -> Sequence[str]:
        found = []
        if NEAREST_MEAN in self.answers and (gap := self._margin(NEAREST_MEAN)).points < 0:
            found.append(
                f"A classifier on the embeddings of {EMBEDDER} wins here, and is far quicker: "
                f"what is saved scores {_in_words(gap)}."
            )
        if EXAMPLES in self.answers and self._margin(EXAMPLES).interval[1] < 0:
            found.append(
                "Examples in the input did clearly better. --from-examples "
                f"{self.card.in_context_examples} starts a prompt from them, but anyone who has "
                "that prompt can read those rows."
            )
        return found


def _in_words(gap: Margin) -> str:
    side, (low, high) = "above" if gap.points >= 0 else "below", gap.interval
    interval = f"95% interval {low:+.1f} to {high:+.1f}"
    return f"{abs(gap.points):.1f} F1 {side} the {gap.baseline} ({interval})"


def without_tokens(fitted: Fitted, spec: RunSpec, answers: Answers) -> Fitted:
    """The bare model as a result, which holds only the model, the layout and a threshold."""
    empty = spec.training.model_copy(update={"prompt_length": 0})
    nothing = Snapshot.of(0, [fitted.start.tensors[0][:0]])
    return replace(
        fitted,
        spec=replace(spec, adapter=PlainPrompt(), training=empty, name=f"the {BARE}"),
        start=nothing,
        kept=nothing,
        answers=Answers(fitted.answers.scored, answers.threshold),
        history=[],
        diverged_at=None,
    )
