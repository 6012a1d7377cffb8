"""Whole trainings on a GPU, against the same on the CPU."""

import pytest
import torch
from tiny import FAST, choice_rows, colour_rows

from promptgraft import evaluate, load_model, load_task, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("kind", ["mt5", "llama", "gpt2"])
@pytest.mark.parametrize("rows", [colour_rows, choice_rows])
def test_training_and_answering_on_a_gpu(other_model, kind, rows):
    data = [row | {"answer": ""} if i % 3 == 0 else row for i, row in enumerate(rows(40))]
    task, here = load_task(data, abstain=True, template="completion"), other_model(kind)
    settings = FAST | {"steps": 2, "compare_options": True, "rank_by": "per_character"}
    models = here, load_model(here.identity.name, device="cuda")
    plain, remote = (train(task, model=model, settings=settings) for model in models)
    assert remote.history[-1].loss == pytest.approx(plain.history[-1].loss, rel=1e-2)
    plain, remote = (evaluate(task, plain.prompt, model=m).results[0].predictions for m in models)
    assert [one.prediction for one in remote] == [one.prediction for one in plain]
    expected = [one.confidence for one in plain]
    assert [one.confidence for one in remote] == pytest.approx(expected, rel=1e-2)
