import io
import os
import re
import subprocess
import sys
from importlib.metadata import version

import pytest
from tiny import choice_rows, write_rows
from typer.main import get_command

import promptgraft
from promptgraft.cli import app
from promptgraft.cli.flags import GROUPS

QUICK = ["--steps", 2, "--prompt-length", 3, "--set", "max_answer_tokens=4"]


def test_the_version_is_the_packages(cli):
    assert cli("--version").out == f"{version('promptgraft')}\n"


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "promptgraft", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "transformers"}


@pytest.mark.parametrize("command", [command.name for command in app.registered_commands])
def test_help_groups_every_flag_and_names_no_python_type(cli, command):
    result = cli(command, "--help")
    assert (result.code, re.findall(r"<\S+>|\{[A-Z]+\}", result.out)) == (0, [])
    titles = re.findall(r"(?m)^(\w+) flags$", result.out)
    assert (titles[0], titles) == ("Common", [group for group in GROUPS if group in titles])
    listed = re.findall(r"(?m)^  (--\S+)", result.out)
    flags = [p for p in get_command(app).commands[command].params if p.param_type_name == "option"]
    assert sorted(listed) == sorted((p.secondary_opts or p.opts)[0] for p in flags)


def test_help_opens_with_what_a_command_needs(cli):
    shown = cli("train", "-h").out
    assert shown.startswith("Usage: promptgraft train TASK... --out FILE [FLAGS]")
    assert re.findall(r"(?m)^  (--\S+)", shown)[:3] == ["--out", "--limit", "--model"]
    assert "extractive, categorical, multi-choice or freeform" in " ".join(shown.split())
    top = cli("--help").out
    assert ("forgetting" in top, "--version" in top, "<" in top) == (True, True, False)


def test_every_public_name_exists():
    assert [
        getattr(promptgraft, name).__name__ for name in promptgraft.__all__
    ] == promptgraft.__all__


def test_check_train_eval_and_ask_keep_their_json_contract(cli, tiny_folder, tmp_path):
    data, out = write_rows(tmp_path / "qa.jsonl", choice_rows(30)), tmp_path / "p.safetensors"
    checked = cli("check", data, "--model", tiny_folder, "--json").json
    assert checked["answer_format"] == "multi-choice"
    assert (checked["splits"], checked["warnings"]) == ({"train": 24, "valid": 3, "test": 3}, [])
    first = choice_rows(30)[0]
    expected = {
        "question": first["question"],
        "choices": first["choices"],
        "answers": [first["answer"]],
    }
    assert expected.items() <= checked["preview"][0].items()
    assert len(checked["preview"]) == 5

    trained = cli("train", data, "--out", out, "--model", tiny_folder, *QUICK, "--json")
    assert [point["step"] for point in trained.json["history"]] == [0, 1]
    assert "cross-validated loss" in trained.err

    scored = cli("eval", data, "--prompt", out, "--prompt", out, "--json").json
    assert (scored["n"], len(scored["results"])) == (3, 2)
    assert scored["results"][0].keys() >= {"prompt", "em", "f1", "em_interval", "warnings"}
    assert "em" in scored["baselines"]["no prompt"]

    asked = cli("ask", "Which?", "--prompt", out, "--choice", "red", "--choice", "blue")
    assert asked.out in ("red\n", "blue\n")


def test_the_readable_output_of_each_command(cli, tiny_folder, tmp_path):
    data = write_rows(tmp_path / "[red]qa.jsonl", choice_rows(30, always_last=True))
    out, study = tmp_path / "p.safetensors", tmp_path / "study.toml"
    study.write_text(f'model = "{tiny_folder}"\n[tasks]\nqa = "{data.name}"\n')
    for arguments, expected in [
        (["check", data, "--model", tiny_folder], "[red]qa: multi-choice"),
        (["train", data, "--out", out, "--model", tiny_folder, *QUICK], "baseline: no prompt"),
        (["eval", data, "--prompt", out], "baseline: always option 3"),
        (["study", study, "--out", tmp_path / "out", *QUICK], "report.html"),
    ]:
        result = cli(*arguments)
        assert (result.code, expected in result.out) == (0, True)
        assert "╔" in result.err
        assert "CHECK THE LABELS" in result.err
    assert cli("study", study, "--out", tmp_path / "out", *QUICK, "--json").json["jobs_run"] == 0


def test_only_the_data_seed_moves_the_rows(cli, tiny_folder, colours, tmp_path):
    def rows_used(*flags):
        out = tmp_path / "p.safetensors"
        cli("train", colours, "--out", out, "--overwrite", "--model", tiny_folder, *QUICK, *flags)
        return promptgraft.load_prompt(out).seen_rows

    first = rows_used("--limit", 9)
    assert (
        rows_used("--limit", 9, "--seed", 5) == first != rows_used("--limit", 9, "--data-seed", 5)
    )


def test_an_existing_prompt_is_replaced_only_when_asked(cli, tiny_folder, colours, tmp_path):
    out = tmp_path / "p.safetensors"
    out.write_text("mine")
    command = ["train", colours, "--out", out, "--model", tiny_folder, *QUICK]
    refused = cli(*command)
    assert (refused.code, out.read_text(), "--overwrite" in refused.err) == (2, "mine", True)
    assert cli(*command, "--overwrite").code == 0
    assert len(promptgraft.load_prompt(out).tensor) == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--column", "question"], "Write --column NAME=VALUE"),
        (["--column", "questoin=x"], "Did you mean 'question'"),
        (["--column", "context=Text"], "no context column named 'Text'"),
        (["--set", "beams=many"], "beams"),
        (["--split", "holdout"], "Choose from: train, valid, test"),
        (["--prompt", "gone.safetensors"], "no such prompt file"),
        (["--encoding", "klingon"], "unknown encoding"),
    ],
)
def test_a_mistake_exits_2_with_the_fix(cli, tiny_folder, colours, flags, message):
    result = cli("eval", colours, "--model", tiny_folder, "--json", *flags)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_a_terminal_that_cannot_show_a_name_gets_escapes(cli, tiny_folder, tmp_path, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    data = write_rows(tmp_path / "café.jsonl", choice_rows(9))
    assert cli("check", data, "--model", tiny_folder).code == 0
    assert rb"caf\xe9" in terminal.buffer.getvalue()


def test_an_unreachable_model_exits_2(colours, tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "promptgraft", "eval", colours],
        env={**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert "Cannot load the model 'google-t5/t5-base'" in done.stderr
    assert "Traceback" not in done.stderr
