"""Callbacks, TensorBoard's scalars, and what a notebook shows."""

import sys
from types import SimpleNamespace

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import FAST, colour_rows

from promptgraft import InputError, evaluate, load_task, progress, select, train
from promptgraft.api import watching

ROWS = colour_rows(32)
SETTINGS = FAST | {"choose_layout": False}


def test_the_callback_hears_of_every_step_and_changes_nothing(tiny):
    updates, settings = [], SETTINGS | {"validate_every": 2}
    found = train(ROWS, model=tiny, settings=settings, callback=updates.append, baselines=False)
    steps = [update for update in updates if update.train_loss is not None]
    assert [(update.step, update.total_steps) for update in steps] == [(n, 4) for n in (1, 2, 3, 4)]
    assert (steps[0].train_loss + steps[1].train_loss) / 2 == found.history[1].train_loss
    validations = [(u.step, u.loss, u.f1) for u in updates if u.loss is not None]
    assert validations == [(point.step, point.loss, point.f1) for point in found.history]
    unwatched = train(ROWS, model=tiny, settings=settings, baselines=False)
    assert found.prompt.tensor.equal(unwatched.prompt.tensor)


def test_tensorboard_reads_the_curves(cli, tiny_folder, colours, tmp_path):
    flags = ["--model", tiny_folder, "--steps", 4, "--log-dir", tmp_path / "logs", "--json"]
    found = cli(
        "train", colours, "--out", tmp_path / "p.safetensors", "--no-baselines", *flags
    ).json
    events = EventAccumulator(str(tmp_path / "logs" / "fresh-folds")).Reload()
    for name in ("loss", "f1"):
        logged = {event.step: event.value for event in events.Scalars(f"validation/{name}")}
        assert logged == pytest.approx({point["step"]: point[name] for point in found["history"]})
    assert len(events.Scalars("train/loss")) == found["history"][-1]["step"]


def test_what_cannot_watch_is_refused_first(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Give a function"):
        train(ROWS, model="no/such-model", callback=[])
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="file"):
        train(ROWS, model="no/such-model", log_dir=tmp_path / "file")
    monkeypatch.setattr(watching, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="tensorboard extra"):
        select(ROWS, model="no/such-model", log_dir=tmp_path)


def test_a_notebook_gets_one_output_for_progress_and_tables_of_text(tiny, monkeypatch):
    outputs = []

    def display(content, **_):
        outputs.append(drawings := [content["text/html"]])
        return SimpleNamespace(update=lambda new, **_: drawings.append(new["text/html"]))

    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    monkeypatch.setattr(progress.stderr, "is_jupyter", True)
    monkeypatch.setattr(progress, "_NOTEBOOK_SECONDS", 0)
    task = load_task(ROWS, name="<i>mine")
    found = select(task, model=tiny, settings=SETTINGS | {"few_rows": 99})
    (drawings,) = outputs
    assert any("training &lt;i&gt;mine" in drawing for drawing in drawings)
    assert drawings[-1] == ""
    page = found._repr_html_()
    assert page.count("<table>") == 1
    assert f"<td>{found.training.baselines['in_context'].f1:.1f}</td>" in page
    scored = evaluate(task, model=tiny, settings=SETTINGS, progress=False)._repr_html_()
    assert ("&lt;i&gt;mine" in scored, "<i>" in scored, len(outputs)) == (True, False, 1)
