"""What a search saves and advises, from given answers."""

from types import SimpleNamespace

import pytest

from promptgraft.evaluation.held_out import Answers
from promptgraft.evaluation.scored_answers import ScoredAnswer, score_of
from promptgraft.search.verdict import BARE, EARLIER, NEAREST_MEAN, WINNER, Contest

WHOLE = SimpleNamespace(minutes_needed=None)


def right(count):
    return [ScoredAnswer("", "", "", (), n < count, float(n < count)) for n in range(32)]


def contest(winner, bare, trivial=2, is_trained=True, **rivals):
    card = SimpleNamespace(
        model_baselines={"no prompt": Answers(right(bare), None)},
        trivial={"majority answer": score_of(right(trivial))},
        held_out=SimpleNamespace(rows=range(32)),
    )
    found = {WINNER: right(winner)} | {name: right(count) for name, count in rivals.items()}
    return Contest(card, found, is_trained, began_random=True)


@pytest.mark.parametrize(
    ("given", "saved", "advice"),
    [
        ((30, 16), WINNER, "Use the prompt: it scores 43.8 F1 above the bare model"),
        ((17, 16), WINNER, "Use the prompt, but check it"),
        ((16, 16), WINNER, "Use the prompt, but check it"),
        ((12, 16), BARE, "Use the bare model"),
        ((20, 16, 2, False), BARE, "Use the bare model"),
        ((20, 8, 19), WINNER, "Do not rely on this yet"),
        ((4, 19, 19), BARE, "Do not rely on this yet"),
    ],
)
def test_what_is_saved_and_advised(given, saved, advice):
    found = contest(*given)
    assert (found.saved, found.advice(WHOLE)[: len(advice)]) == (saved, advice)


@pytest.mark.parametrize(
    ("earlier", "said"), [(10, "is better"), (23, "is probably better"), (26, "is no better")]
)
def test_an_update_is_compared(earlier, said):
    assert f"The new prompt {said}:" in contest(24, 8, **{EARLIER: earlier}).advice(WHOLE)


@pytest.mark.parametrize("classifier", [23, 24, 25])
def test_the_classifier_is_named_only_when_it_wins(classifier):
    advice = contest(24, 8, **{NEAREST_MEAN: classifier}).advice(WHOLE)
    assert ("wins here" in advice) == (classifier > 24)
