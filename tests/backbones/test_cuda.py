"""Whole trainings on a GPU, against the same on the CPU."""

import pytest
import torch
from tiny import FAST, choice_rows, colour_rows

from promptgraft import evaluate, load_model, load_prompt, load_task, select, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

FEW_ROWS = {"steps": 4, "prompt_length": 3, "max_answer_tokens": 4, "choose_layout": False}


@pytest.fixture(params=["t5", "llama", "gpt2"])
def models(request, tiny, other_model):
    """On the CPU, and on the GPU."""
    here = tiny if request.param == "t5" else other_model(request.param)
    return here, load_model(here.identity.name, device="cuda")


@pytest.fixture
def sources(models, tmp_path):
    paths = [tmp_path / f"{name}.safetensors" for name in ("one", "two")]
    settings = FAST | {"choose_layout": False}
    for seed, path in enumerate(paths, 7):
        train(colour_rows(16, seed), path, model=models[0], settings=settings, seed=seed)
    return paths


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


@pytest.mark.parametrize("start", ["fresh", "written", "source", "mix", "joined"])
def test_each_start_of_the_few_row_recipe(models, sources, start):
    options = {
        "fresh": {},
        "written": {"from_examples": 2},
        "source": {"source": sources[0]},
        "mix": {"source": sources},
        "joined": {"source": sources[0], "from_examples": 2},
    }[start]
    settings = {key: value for key, value in FEW_ROWS.items() if key != "prompt_length"}
    plain, remote = (train(colour_rows(24), model=m, settings=settings, **options) for m in models)
    assert len(plain.history) > 1
    expected = [point.loss for point in plain.history]
    assert [point.loss for point in remote.history] == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize("rows", [colour_rows, choice_rows])
def test_a_gpu_repeats_a_search_of_the_cpu(models, sources, rows, tmp_path):
    first, again = tmp_path / "cpu.safetensors", tmp_path / "gpu.safetensors"
    plain = select(rows(24), sources, first, model=models[0], settings=FEW_ROWS, minutes=15)
    remote = select(rows(24), sources, again, model=models[1], settings=FEW_ROWS, repeat=first)
    losses = {one.start: one.loss for one in plain.search.untrained}
    assert len(losses) == len(sources)
    assert {one.start: one.loss for one in remote.search.untrained} == pytest.approx(losses, 1e-3)
    assert (remote.winner, remote.training.kept_step) == (plain.winner, plain.training.kept_step)
    saved = [load_prompt(path).tensor for path in (again, first)]
    torch.testing.assert_close(*saved, rtol=0, atol=1e-2)


def test_a_sound_gpu_passes_its_trial(tiny_folder):
    assert load_model(tiny_folder).device.type == "cuda"
