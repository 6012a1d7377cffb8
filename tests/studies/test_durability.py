"""Interruptions, failed jobs, damaged files and full disks."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from middle import predict
from tiny import FAST, choice_rows, write_rows

from promptgraft import (
    InputError,
    Prompt,
    TrainingError,
    evaluate,
    load_model,
    load_prompt,
    load_task,
    read_study,
    report,
    run_study,
    select,
    train,
)
from promptgraft.errors import memory_advice
from promptgraft.evaluation.held_out import HeldOut
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task
from promptgraft.training.optimizer import Optimizer

TWO = 'tasks = ["colours.jsonl", "choice.jsonl"]\n'
HARD = FAST | {"steps": 20, "dropout": True, "inherit_optimizer": True, "validate_every": 3}


@pytest.fixture
def run(tiny, tmp_path, colours):
    write_rows(tmp_path / "choice.jsonl", choice_rows(40))

    def write_and_run(text=TWO, **options):
        (tmp_path / "study.toml").write_text(text)
        return run_study(
            tmp_path / "study.toml",
            tmp_path / "out",
            **{"model": tiny, "settings": FAST, **options},
        )

    return write_and_run


@pytest.fixture
def with_interruptions(monkeypatch):
    """Call until it returns, with Ctrl-C at every third step. Gives the result and the steps."""
    real = Optimizer.step

    def call(work):
        steps = []

        def step(self):
            steps.append(None)
            if len(steps) % 3 == 0:
                raise KeyboardInterrupt
            return real(self)

        with monkeypatch.context() as patch:
            patch.setattr(Optimizer, "step", step)
            for _ in range(100):
                try:
                    return work(), len(steps) - len(steps) // 3
                except KeyboardInterrupt:
                    pass
        pytest.fail("It makes no progress.")

    return call


def assert_same_training(ours, theirs):
    for part in ("exp_avg", "exp_avg_sq"):
        assert torch.equal(*(getattr(one.prompt.optimizer, part) for one in (ours, theirs)))
    assert torch.equal(ours.prompt.tensor, theirs.prompt.tensor)
    ours, theirs = (
        [p.model_dump(exclude={"seconds"}) for p in one.history] for one in (ours, theirs)
    )
    assert ours == theirs


@pytest.mark.parametrize(
    "stopping", [{"patience": "none"}, {"patience": 2, "min_steps": 0, "keep_by": "f1"}]
)
def test_train_goes_on_bit_for_bit(tiny, colours, tmp_path, with_interruptions, stopping):
    options = {"model": tiny, "settings": HARD | stopping}
    whole, out = train(colours, **options), tmp_path / "new/p.safetensors"
    assert (whole.history[-1].step < 20) == ("keep_by" in stopping)
    resumed, steps = with_interruptions(
        lambda: train(colours, out, checkpoint_seconds=0, **options)
    )
    assert_same_training(resumed, whole)
    assert steps == whole.history[-1].step
    assert [*out.parent.iterdir()] == [out]


def test_a_guarded_transfer_goes_on_bit_for_bit(tiny, tmp_path, with_interruptions):
    source = Prompt("source", tiny.token_embeddings()[: FAST["prompt_length"]])
    options = {"model": tiny, "source": source, "settings": HARD | {"known_weight": 3}}
    resumed, _ = with_interruptions(
        lambda: train(choice_rows(40), tmp_path / "p.safetensors", checkpoint_seconds=0, **options)
    )
    assert_same_training(resumed, train(choice_rows(40), **options))


def test_select_goes_on_bit_for_bit(tiny, colours, tmp_path, with_interruptions):
    sources = [Prompt(f"source {n}", tiny.token_embeddings()[n : 2 * n]) for n in (4, 5, 6)]
    options = {"model": tiny, "settings": HARD, "budget": 30}
    whole, out = select(colours, sources, **options), tmp_path / "p.safetensors"
    resumed, steps = with_interruptions(
        lambda: select(colours, sources, out, checkpoint_seconds=0, **options)
    )
    assert (resumed.ranking, steps) == (whole.ranking, whole.race_steps + whole.finishing_steps)
    assert_same_training(resumed.training, whole.training)


def test_a_study_repeats_no_step(run, with_interruptions):
    _, steps = with_interruptions(lambda: run(checkpoint_seconds=0))
    assert steps == 4 * FAST["steps"]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
@pytest.mark.skipif(sys.platform != "linux", reason="sends signals")
def test_train_goes_on_after_a_real_signal(cli, tiny, tiny_folder, colours, tmp_path, name):
    out, settings = tmp_path / "p.safetensors", HARD | {"steps": 60, "patience": "none"}
    command = ["train", colours, "--out", out, "--model", tiny_folder, "--device", "cpu"]
    command += ["--checkpoint-seconds=0", *(f"--set={k}={v}" for k, v in settings.items())]
    launch = [sys.executable, "-m", "promptgraft", *command]
    with subprocess.Popen(launch, stderr=subprocess.PIPE, text=True) as process:
        assert any("step 6 of 60" in line for line in process.stderr)
        process.send_signal(getattr(signal, name))
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == {"SIGTERM": 130, "SIGKILL": -9}[name]
    again = cli(*command)
    assert ("Going on from a checkpoint" in again.err, "step 3 of" in again.err) == (True, False)
    whole = train(colours, model=tiny, settings=settings).prompt
    assert torch.equal(load_prompt(out).tensor, whole.tensor)


def test_a_checkpoint_that_is_damaged_or_of_other_settings_is_not_used(
    tiny, colours, tmp_path, monkeypatch, caplog
):
    out, real = tmp_path / "p.safetensors", Optimizer.step
    with monkeypatch.context() as patch:
        patch.setattr(Optimizer, "step", lambda self: real(self) if self.steps_done < 5 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(colours, out, model=tiny, settings=HARD, checkpoint_seconds=0)
    (checkpoint,) = tmp_path.glob(".*.checkpoint")
    other = {"model": tiny, "settings": HARD, "seed": 1}
    assert_same_training(train(colours, out, **other), train(colours, **other))

    content = bytearray(checkpoint.read_bytes())
    content[len(content) // 2] ^= 1
    checkpoint.write_bytes(content)
    again = train(colours, out, model=tiny, settings=HARD, overwrite=True)
    assert_same_training(again, train(colours, model=tiny, settings=HARD))
    assert "checkpoint is damaged" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and sends signals")
def test_a_study_that_is_killed_at_random_ends_as_an_untouched_one():
    script = Path(__file__).parents[1] / "kill_study.py"
    result = subprocess.run([sys.executable, script, "5"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_failed_job_leaves_a_marked_hole_and_the_rest_goes_on(run, cli, tiny_folder, tmp_path):
    text = '[tasks.choice]\ndata = "choice.jsonl"\nsettings = { weight_decay = RATE }\n'
    text += '[tasks.colours]\ndata = "colours.jsonl"\n'
    (tmp_path / "study.toml").write_text(text.replace("RATE", "1e30"))
    flags = [f"--set={key}={value}" for key, value in FAST.items()]
    result = cli(
        "study", tmp_path / "study.toml", "--out", tmp_path / "out", "--model", tiny_folder, *flags
    )
    assert result.code == 1
    assert "2 job(s) failed, so 4 score(s) are missing" in result.err
    study = read_study(tmp_path / "out")
    trained = {(s.kind, s.target) for s in study.scores if s.prompt}
    assert trained == {("vanilla", "colours"), ("zero_shot", "choice")}
    holes = {(c.kind, c.target): c.failure for c in study.manifest.cells if not c.scoring}
    assert (
        "training choice from a fresh start, seed 0. choice: the loss is not finite"
        in holes["transfer", "colours"]
    )
    page = (tmp_path / "out/report.html").read_text()
    assert "<small>failed</small>" in page
    assert 'role="alert">Failed while training choice' in page

    mended = run(text.replace("RATE", "0.1"))
    assert (mended.jobs_run, mended.missing, mended.warnings) == (
        3 + 4,
        0,
        mended.manifest.warnings,
    )


def test_a_job_that_diverged_once_starts_over(run, monkeypatch):
    real = Optimizer.step
    with monkeypatch.context() as patch:
        patch.setattr(Optimizer, "step", lambda self: real(self) * torch.nan)
        with pytest.raises(TrainingError, match="not finite"):
            run(checkpoint_seconds=0)
    assert run().missing == 0


def test_a_race_in_which_all_diverge_has_no_winner(tiny, colours, tmp_path):
    source, out = Prompt("source", tiny.token_embeddings()[:3]), tmp_path / "new/p.safetensors"
    settings = FAST | {"weight_decay": 1e38, "learning_rate": 1e3}
    with pytest.raises(TrainingError, match="not finite"):
        select(colours, source, out, model=tiny, settings=settings, checkpoint_seconds=0)
    assert not out.parent.exists()


@pytest.mark.parametrize("kind", ["fast", "transformers", "gpt2"])
@pytest.mark.parametrize("settings", [{}, {"rank_closed_sets": False}, {"beams": 2}])
def test_output_that_is_not_finite_is_never_scored(tiny_folder, other_model, kind, settings):
    model = other_model(kind) if kind == "gpt2" else load_model(tiny_folder, engine=kind)
    prompt = torch.full((2, 32), torch.nan)
    recipe = RECIPES["default"].override({"rank_closed_sets": not settings, **settings})
    prepared = encode_task(load_task(choice_rows(20)), model.tokenizer, recipe)
    with pytest.raises(TrainingError, match="output is not finite"):
        predict(model, prompt, prepared, "test", recipe)


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_a_prompt_is_saved_before_its_baselines_are_scored(
    tiny, colours, tmp_path, monkeypatch, caplog, error
):
    expected = train(colours, tmp_path / "whole.safetensors", model=tiny, settings=FAST).prompt
    assert load_prompt(expected.name).provenance.generating.baselines

    def fail(*_):
        raise error

    monkeypatch.setattr("promptgraft.training.result.scorecard", fail)
    with pytest.raises(error):
        train(colours, tmp_path / "p.safetensors", model=tiny, settings=FAST)
    assert load_prompt(tmp_path / "p.safetensors").tensor.equal(expected.tensor)
    assert "The prompt is saved in" in caplog.text


def test_a_lack_of_memory_is_a_message(cli, tiny_folder, colours, tmp_path, monkeypatch):
    monkeypatch.setattr(Optimizer, "step", lambda *_: torch.empty(2**50))
    result = cli("train", colours, "--model", tiny_folder, "--out", tmp_path / "p.safetensors")
    assert (result.code, "Out of memory. Lower" in result.err) == (1, True)


@pytest.mark.parametrize(
    ("error", "lack"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB"), True),
        (RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"), True),
        (RuntimeError("CUDA error: out of memory"), True),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
        (RuntimeError("more than one element refers to a single memory location"), False),
        (OSError(errno.EIO, "Cannot write out of memory.csv"), False),
    ],
)
def test_only_a_lack_of_memory_is_called_one(error, lack):
    assert bool(memory_advice(error)) == lack


def test_a_run_after_a_kill_names_the_job(run, monkeypatch, tmp_path, caplog):
    def killed(self):  # What is on the disk at this moment is what a kill would leave.
        shutil.copytree(tmp_path / "out", tmp_path / "left")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Optimizer, "step", killed)
        with pytest.raises(KeyboardInterrupt):
            run()
    run()
    assert "was killed" not in caplog.text
    shutil.rmtree(tmp_path / "out")
    (tmp_path / "left").rename(tmp_path / "out")
    run()
    assert "killed while training colours from a fresh start, seed 0." in caplog.text


def test_a_lack_of_memory_fails_one_job(run, monkeypatch, tmp_path):
    real = HeldOut.answers

    def answers(self, adaptations, backbone, *rest):
        if self.examples[0].choices and not len(adaptations[0](backbone).prompt):
            raise MemoryError
        return real(self, adaptations, backbone, *rest)

    monkeypatch.setattr(HeldOut, "answers", answers)
    with pytest.raises(TrainingError, match=r"scoring no_prompt: choice.*Out of memory"):
        run()
    assert read_study(tmp_path / "out").missing == 1


def test_a_full_gpu_gets_smaller_batches_and_the_same_results(tiny, colours, monkeypatch):
    settings = FAST | {"batch_size": 16}
    expected, sizes, real = train(colours, model=tiny, settings=settings), set(), tiny.answer_logits

    def small_gpu(queries, *rest):
        if len(queries) > 3 or (len(queries) == 1 and "full" in sizes):
            raise torch.OutOfMemoryError
        sizes.add(len(queries))
        return real(queries, *rest)

    monkeypatch.setattr(tiny, "answer_logits", small_gpu)
    found = train(colours, model=tiny, settings=settings)
    torch.testing.assert_close(found.prompt.tensor, expected.prompt.tensor, atol=1e-3, rtol=0)
    assert (found.validation, sizes) == (expected.validation, {2})
    sizes.add("full")
    with pytest.raises(torch.OutOfMemoryError):
        evaluate(choice_rows(1), model=tiny)


@pytest.mark.parametrize(
    "pattern",
    ["train-*/prompt.*", "score-*/predictions.*", "score-*/job.json", "signature-*/signature.*"],
)
def test_a_damaged_job_is_left_out_and_then_redone_alone(run, tmp_path, caplog, pattern):
    run()
    before, file = (
        (tmp_path / "out/scores.csv").read_text(),
        min(tmp_path.glob(f"out/jobs/{pattern}")),
    )
    content = file.read_bytes()
    # Each is still a well-formed file.
    file.write_bytes(
        {
            ".jsonl": content.replace(b'"id":"', b'"id":"9'),
            ".json": content.replace(b'"mode": "', b'"mode": "x'),
        }.get(file.suffix, content[:-1] + bytes([content[-1] ^ 1]))
    )
    scored = not pattern.startswith("signature")
    study = read_study(tmp_path / "out")
    assert (study.missing > 0) == scored
    assert f"{file.parent} is damaged" in " ".join(study.warnings)
    assert run().jobs_run == scored
    assert f"{file.parent} is damaged, so its job is done again" in caplog.text
    assert (tmp_path / "out/scores.csv").read_text() == before


def test_a_damaged_manifest_is_written_again_and_a_newer_one_is_refused(run, tmp_path):
    run()
    manifest = tmp_path / "out/study.json"
    manifest.write_text(manifest.read_text()[:100])
    with pytest.raises(InputError, match="run its study again"):
        read_study(tmp_path / "out")
    assert run().jobs_run == 0
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 4}))
    for use in (run, lambda: report(tmp_path / "out", tmp_path / "report")):
        with pytest.raises(InputError, match="format version 4, newer than this release"):
            use()


def test_a_full_disk_says_so_and_loses_nothing(run, cli, tiny_folder, tmp_path, monkeypatch):
    real = os.fsync

    def fsync(descriptor):
        if len([*tmp_path.glob("out/jobs/[st][cr]*")]) >= 6:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(descriptor)

    (tmp_path / "study.toml").write_text(TWO)
    flags = [f"--set={key}={value}" for key, value in FAST.items()]
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        result = cli(
            "study",
            tmp_path / "study.toml",
            "--out",
            tmp_path / "out",
            "--model",
            tiny_folder,
            *flags,
        )
    assert result.code == 1
    assert "Error: Cannot write" in result.err
    assert "No space left on device. Free some space" in result.err
    assert result.err.count("The work saved so far is kept.") == 1
    assert not [*tmp_path.rglob("*.partial")]
    assert run().jobs_run == 14 - 6


@pytest.mark.parametrize(
    ("command", "writes", "kept"), [("train", 0, False), ("train", 1, True), ("study", 0, False)]
)
def test_a_full_disk_says_that_work_is_kept_only_if_it_is(
    run, colours, tiny, tmp_path, monkeypatch, command, writes, kept
):
    left = [True] * writes

    def fsync(_):
        if not left:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        left.pop()

    out, options = tmp_path / "p.safetensors", {"model": tiny, "settings": FAST}
    work = {"study": run, "train": lambda: train(colours, out, checkpoint_seconds=0, **options)}
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="Free some space") as failure:
        work[command]()
    assert ("kept" in failure.value.strerror) == any(tmp_path.glob(".*.checkpoint")) == kept


def test_a_tasks_name_cannot_write_outside_the_folder(run, tmp_path):
    before = set(tmp_path.rglob("*"))
    names = {"../../up": "colours.jsonl", f"{tmp_path}/there": "choice.jsonl"}
    run("".join(f'[tasks."{name}"]\ndata = "{file}"\n' for name, file in names.items()))
    report(tmp_path / "out", tmp_path / "out")
    new = set(tmp_path.rglob("*")) - before - {tmp_path / "study.toml"}
    assert all(path.is_relative_to(tmp_path / "out") for path in new)
    assert not [path for path in new if "up" in path.name.split(".") or "there" in path.name]
    assert not [*tmp_path.parent.glob("up*")]
