"""The public functions, called as Python programs really call them."""

import inspect
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from tiny import FAST, colour_rows

import promptgraft
from promptgraft import InputError, Prompt, ask, evaluate, load_model, load_task, run_study, train

ROWS = colour_rows(20)


@pytest.fixture(scope="module")
def plain(tiny):
    return train(ROWS, model=tiny, settings=FAST, seed=3, limit=8)


@contextmanager
def default_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "mode",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
        default_float64,
    ],
)
def test_the_callers_torch_modes_change_nothing(tiny_folder, plain, mode):
    with mode():
        model = load_model(tiny_folder, device="cpu")
        found = train(ROWS, model=model, settings=FAST, seed=3, limit=8)
    assert found.prompt.tensor.equal(plain.prompt.tensor)
    assert found.validation == plain.validation


def test_numpy_and_torch_values_are_their_plain_ones(tiny_folder, plain, colours, tmp_path):
    settings = {name: np.array(value)[()] for name, value in FAST.items()} | {"dropout": np.False_}
    options = {"seed": np.int32(3), "limit": np.float64(8), "settings": settings}
    options |= {"model": tiny_folder, "device": torch.device("cpu")}
    task = load_task(ROWS, data_seed=np.int64(0))
    found = train(task, tmp_path / "p.safetensors", **options)
    assert found.prompt.tensor.equal(plain.prompt.tensor)
    (tmp_path / "s.toml").write_text('tasks = ["colours.jsonl"]')
    study = run_study(tmp_path / "s.toml", tmp_path / "out", threads=np.int8(1), **options)
    assert study.manifest.seeds == [3]
    assert ask("Colour?", choices=np.array(["red", "blue"]), model=tiny_folder) in ("red", "blue")


@pytest.mark.parametrize("form", [torch.Tensor.double, torch.Tensor.numpy, torch.nn.Parameter])
def test_a_prompt_that_the_caller_built(tiny, plain, form):
    def trained_from(tensor):
        return train(ROWS, source=Prompt("mine", tensor), model=tiny, settings=FAST).prompt.tensor

    assert trained_from(form(plain.prompt.tensor)).equal(trained_from(plain.prompt.tensor))
    with pytest.raises(InputError, match="a prompt is a matrix"):
        evaluate(ROWS, Prompt("mine", form(plain.prompt.tensor[0])), model=tiny)


@pytest.mark.parametrize(
    "name",
    [n for n in promptgraft.__all__ if n[0].islower() and not n.startswith(("list_", "demo"))],
)
def test_a_value_of_the_wrong_type_is_a_message(name, tiny, plain, colours, tmp_path):
    (tmp_path / "s.toml").write_text('tasks = ["colours.jsonl"]')
    prompt, function = plain.prompt, getattr(promptgraft, name)
    good = {"task": ROWS, "data": ROWS, "questions": ROWS, "question": "Colour?", "model": tiny}
    good |= dict.fromkeys(("prompt", "before", "after", "sources"), prompt)
    good |= {"prompts": [prompt, prompt], "file": tmp_path / "s.toml", "path": "p.npy"}
    good |= dict.fromkeys(("folder", "results"), tmp_path)
    good["tensor"] = prompt.tensor
    parameters = inspect.signature(function).parameters
    if name in ("convert", "report", "run_study"):
        good["out"] = tmp_path / "out"
    if name == "convert":
        good["to"] = "peft"
    anything = ("question", "context", "candidate")  # They are read as a table's cells are.
    for key in (
        k for k in parameters if parameters[k].annotation is not bool and k not in anything
    ):
        with pytest.raises(InputError):
            function(**{k: v for k, v in good.items() if k in parameters} | {key: object()})
