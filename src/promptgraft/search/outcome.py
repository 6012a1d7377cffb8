"""Score a race's winner beside its rivals on the same rows, and decide which of them to keep."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from promptgraft.evaluation.held_out import HeldOut, plain_answers, with_thresholds
from promptgraft.evaluation.layout_choice import clearly_above_0
from promptgraft.evaluation.scored_answers import ScoredAnswer, f1_gaps
from promptgraft.search.model_options import Arena
from promptgraft.training.optimizer import Snapshot
from promptgraft.training.spec import RunSpec
from promptgraft.training.starts import Wish
from promptgraft.training.trained import Trained

BARE, EXAMPLES, FRESH, WINNER = "bare model", "examples in the input", "fresh prompt", "winner"


def bare_spec(arena: Arena) -> RunSpec:
    fresh = arena.spec(Wish())
    empty = fresh.training.model_copy(update={"prompt_length": 0})
    return replace(fresh, training=empty, name=f"the {BARE}")


def untrained(arena: Arena, spec: RunSpec, winner: Trained) -> Trained:
    """That start as it is, scored on the winner's folds."""
    prompt, parts = spec.first_prompt(arena.backbone), [part.rows for part in winner.held_out]
    every = HeldOut(prompt, [row for part in parts for row in part])
    answers = iter(plain_answers(arena.data, spec.decoding, arena.backbone, every))
    by_fold = [[next(answers) for _ in part] for part in parts]
    predictions, threshold = with_thresholds(by_fold, spec.abstains)
    tensors = [(one.tensor, None) for one in spec.start.parameters(spec, arena.backbone)]
    return Trained(
        spec=spec,
        start=prompt,
        kept=Snapshot(0, prompt, [*tensors]),
        held_out=[HeldOut(prompt, part) for part in parts],
        predictions=predictions,
        abstain_below=threshold,
        history=[],
        seconds=winner.seconds,
        diverged_at=None,
    )


def is_random(result: Trained) -> bool:
    """A fresh start that no step improved. If it leads on a few rows, that is luck."""
    return not (result.kept.step or result.spec.start.sources or result.spec.start.writing)


def to_keep(answers: Mapping[str, Sequence[ScoredAnswer]]) -> str:
    """The race went by loss, which can fall while the answers get worse. So F1 has the last word:
    a prompt must beat the bare model, and it yields to a rival only if that is clearly better."""
    f1 = {name: sum(one.f1 for one in own) for name, own in answers.items()}
    kept = WINNER if f1.get(WINNER, 0) > f1[BARE] else BARE
    better = [name for name in f1 if clearly_above_0(f1_gaps(answers[name], answers[kept]))]
    return max(better, key=f1.__getitem__, default=kept)
