"""What is recorded of the prompts and studies in `fixtures/version-1`, by the public API alone."""

import json
from functools import cache
from pathlib import Path

import promptgraft

VERSION_1 = Path(__file__).parent / "fixtures/version-1"


def recorded(name):
    return json.loads((VERSION_1 / f"{name}.json").read_text(encoding="utf-8"))


@cache
def stored_model(kind):
    return promptgraft.load_model(VERSION_1 / "models" / kind, device="cpu")


def answers_of(prompt, task, model):
    """With no template or settings given, so the prompt's own record must supply them."""
    prompt, task = VERSION_1 / "prompts" / prompt, promptgraft.load_task(VERSION_1 / "data" / task)
    evaluation = promptgraft.evaluate(task, prompt, model=model, progress=False)
    evaluation.baselines.pop("in_context", None)  # That release had no such baseline.
    asked = [
        promptgraft.ask(row.question, prompt, context=row.context, choices=row.choices, model=model)
        for row in task.splits["test"][:6]
    ]
    return {
        "n": evaluation.n,
        "mode": evaluation.mode,
        **_score(evaluation.results[0]),
        "baselines": {name: round(score.em, 6) for name, score in evaluation.baselines.items()},
        "asked": "|".join(asked),
    }


def results_of(study):
    """Each cell's scores and answers, and apart from them its validation losses."""
    cells = {f"{s.kind} {s.source or '-'} {s.target} {s.seed}": s for s in study.scores}
    return {
        "cells": {name: _score(cell) for name, cell in cells.items()},
        "losses": {
            f"{name} step {point.step}": point.loss
            for name, cell in cells.items()
            for point in cell.history
        },
    }


def _score(score):
    return {
        "em": round(score.em, 6),
        "f1": round(score.f1, 6),
        "predictions": "|".join(row.prediction for row in score.predictions),
    }
