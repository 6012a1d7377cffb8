"""Two commands with one output: the second is refused at its start."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from tiny import FAST

import promptgraft
from promptgraft import InputError
from promptgraft.outputs import claim
from promptgraft.training.optimizer import Optimizer


def test_a_second_training_is_refused_and_the_first_is_kept(tiny, colours, tmp_path, monkeypatch):
    out, real, refusals = tmp_path / "new" / "p.safetensors", Optimizer.step, []

    def step(self):
        with ThreadPoolExecutor() as pool:
            second = pool.submit(promptgraft.train, colours, out, model="no/model", overwrite=True)
        refusals.append(str(second.exception()))
        return real(self)

    monkeypatch.setattr(Optimizer, "step", step)
    first = promptgraft.train(colours, out, model=tiny, settings=FAST)
    assert set(refusals) == {f"Another command is writing {out}. Wait, or name another."}
    assert promptgraft.load_prompt(out).tensor.equal(first.prompt.tensor)
    assert [*out.parent.iterdir()] == [out]


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("p.safetensors", lambda out: promptgraft.select("rows.csv", "source.npy", out)),
        ("p.safetensors", lambda out: promptgraft.convert("source.npy", out)),
        ("adapter", lambda out: promptgraft.convert("source.npy", out, to="peft")),
        ("a.jsonl", lambda out: promptgraft.evaluate("rows.csv", predictions=out)),
        ("a.csv", lambda out: promptgraft.ask_all("rows.csv", out=out)),
        ("report", lambda out: promptgraft.report("scores.csv", out)),
    ],
)
def test_every_output_is_claimed_by_any_of_its_names(tmp_path, monkeypatch, name, call):
    monkeypatch.chdir(tmp_path)
    held = claim(tmp_path / name, is_folder=not Path(name).suffix)
    with held, pytest.raises(InputError, match="Another command is writing"):
        call(f"./{name}")
    assert not [*tmp_path.iterdir()]


def test_a_failed_command_leaves_no_folder(tmp_path):
    with pytest.raises(InputError, match=r"rows\.csv"):
        promptgraft.train(tmp_path / "rows.csv", tmp_path / "a/b/p.safetensors")
    assert not [*tmp_path.iterdir()]
