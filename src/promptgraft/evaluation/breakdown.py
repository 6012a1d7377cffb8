"""Where the answers go wrong: by label, by question, and by their confidence."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

from promptgraft.data.example import Task
from promptgraft.evaluation.confidence import judge_confidence
from promptgraft.evaluation.display import Rows, interval
from promptgraft.evaluation.scored_answers import NO_ANSWER, ScoredAnswer, score_of
from promptgraft.prompts.provenance import Score

_MOST_QUESTIONS = 20
_MOST_CONFUSIONS = 5
_FEWEST_ROWS = 2  # Of a label or a question, on average, for its score to mean anything.
_FEWEST_TO_JUDGE_CONFIDENCE = 10  # Right answers, and as many wrong ones.
_USEFUL_AUROC = 0.6


@dataclass(frozen=True)
class GroupScore(Score):
    n: int


@dataclass(frozen=True)
class Confusion:
    label: str  # The right one.
    given: str
    rows: int


@dataclass(frozen=True)
class Breakdown:
    """Each part is empty for a task that it does not suit. The worst come first."""

    by_label: dict[str, GroupScore]
    confusions: list[Confusion]
    by_question: dict[str, GroupScore]  # Where a few questions recur.

    def tables(self) -> dict[str, Rows]:
        tables = {
            title: [["", "rows", "EM", "95% interval"]]
            + [[k, f"{s.n:,}", f"{s.em:.1f}", interval(s.em_interval)] for k, s in groups.items()]
            for title, groups in (("By label", self.by_label), ("By question", self.by_question))
            if groups
        }
        if self.confusions:
            tables["The commonest confusions"] = [["right label", "given", "rows"]] + [
                [one.label, one.given, f"{one.rows:,}"] for one in self.confusions
            ]
        return tables


def break_down(answers: Sequence[ScoredAnswer], task: Task) -> Breakdown:
    labelled = answers if task.labels else ()
    confused = Counter((_label(one), one.prediction or NO_ANSWER) for one in labelled if not one.em)
    questions = len({one.question for one in answers})
    recur = 1 < questions <= min(_MOST_QUESTIONS, len(answers) / _FEWEST_ROWS)
    return Breakdown(
        _scores_by(_label, labelled),
        [Confusion(*pair, rows) for pair, rows in confused.most_common(_MOST_CONFUSIONS)],
        _scores_by(lambda one: one.question, answers if recur else ()),
    )


def breakdown_warnings(answers: Sequence[ScoredAnswer], task: Task) -> list[str]:
    warnings, given = [], {one.prediction for one in answers}
    wanted = Counter(one.answers[0] for one in answers if one.answers and task.labels)
    if never := [label for label, n in wanted.items() if n >= _FEWEST_ROWS and label not in given]:
        warnings.append(
            f"Never gives {len(never):,} of the {len(task.labels):,} labels, although each is "
            f"right for several rows: {listed(never)}."
        )
    hits = Counter(one.em for one in answers if one.prediction is not None)
    if min(hits[0], hits[1]) >= _FEWEST_TO_JUDGE_CONFIDENCE:
        confidence = judge_confidence(answers)
        if confidence and confidence.auroc is not None and confidence.auroc < _USEFUL_AUROC:
            warnings.append(
                f"Its confidence does not tell right answers from wrong ones here (AUROC "
                f"{confidence.auroc:.2f}), so do not use it to pick the rows to check."
            )
    return warnings


def listed(labels: Sequence[str]) -> str:
    shown = [repr(label[:60]) for label in labels[:_MOST_CONFUSIONS]]
    return ", ".join(shown) + " and others" * (len(labels) > len(shown))


def _label(one: ScoredAnswer) -> str:
    return next(iter(one.answers), NO_ANSWER)


def _scores_by(
    key: Callable[[ScoredAnswer], str], answers: Sequence[ScoredAnswer]
) -> dict[str, GroupScore]:
    groups: dict[str, list[ScoredAnswer]] = {}
    for one in answers:
        groups.setdefault(key(one), []).append(one)
    scores = {k: GroupScore(**asdict(score_of(rows)), n=len(rows)) for k, rows in groups.items()}
    return dict(sorted(scores.items(), key=lambda pair: pair[1].em))
