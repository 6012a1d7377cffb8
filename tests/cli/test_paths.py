"""A path that is there but cannot be used is named for what it is."""

import errno
import os
import shutil
from pathlib import Path

import pytest
import torch
from tiny import colour_rows

from promptgraft import (
    InputError,
    Prompt,
    convert,
    load_model,
    load_prompt,
    load_task,
    read_study,
    select,
)


@pytest.mark.parametrize(
    "arguments",
    [
        ["ask", "Why?", "--context-file", "PATH"],
        ["ask", "--file", "PATH"],
        ["report", "scores.csv", "--out", "report", "--tasks", "PATH"],
    ],
)
@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("folder.csv", "folder.csv is a folder"),
        ("gone.csv", "no such file"),
        ("scores.csv/inside.csv", "Not a directory"),
        ("loop.csv", "symbolic links"),
        pytest.param("x" * 300, "too long", id="long"),
    ],
)
def test_what_is_not_a_file(cli, tiny_folder, tmp_path, monkeypatch, arguments, path, message):
    monkeypatch.chdir(tmp_path)
    Path("folder.csv").mkdir()
    Path("loop.csv").symlink_to("loop.csv")
    Path("scores.csv").write_text("source,target,kind,em\n,a,vanilla,1\nb,a,transfer,2\n")
    model = ["--model", tiny_folder] * (arguments[0] == "ask")
    result = cli(*(path if one == "PATH" else one for one in arguments), *model)
    assert (result.code, message in result.err) == (2, True), result.err


def test_a_file_is_no_model(tiny_folder):
    with pytest.raises(InputError, match=r"is a file\. Give the folder"):
        load_model(tiny_folder / "model.safetensors")


@pytest.mark.parametrize(
    ("load", "given", "denied"),
    [
        (load_prompt, "p.safetensors", "p.safetensors"),
        (load_prompt, "adapter", "adapter_model.safetensors"),
        (load_model, "model", "model"),
        (load_task, "model", "model"),
        (read_study, "model", "model"),
        (load_model, "model", "model.safetensors"),
    ],
)
def test_no_permission_is_not_taken_for_damage(tiny, tmp_path, monkeypatch, load, given, denied):
    prompt = Prompt("faq", torch.ones(2, 32))
    convert(prompt, tmp_path / "p.safetensors")
    convert(prompt, tmp_path / "adapter", to="peft", model=tiny)
    shutil.copytree(tiny.identity.name, tmp_path / "model")
    # A file's mode would not hold back root.
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).name != denied)
    with pytest.raises(InputError, match=f"no permission to read .*{denied}"):
        load(tmp_path / given)


def test_a_folder_that_cannot_be_listed(tiny, tmp_path, monkeypatch):
    def deny(path):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))

    monkeypatch.setattr(Path, "iterdir", deny)
    with pytest.raises(InputError, match=f"Cannot use {tmp_path}: Permission denied"):
        select(colour_rows(20), tmp_path, model=tiny)
