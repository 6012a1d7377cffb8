"""`make demo` installs no extra, and the demo needs none."""

import shutil
import subprocess
import sys
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not shutil.which("make"), reason="make is absent")
@pytest.mark.parametrize(
    ("targets", "installed"),
    [
        (["demo", "demo", "docs"], ["."]),
        (["demo", "test", "test"], [".", ".[dev]"]),
        (["test", "demo"], [".[dev]"]),
    ],
)
def test_each_target_installs_what_it_lacks(tmp_path, targets, installed):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (programs := tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("pip", "python", "promptgraft", "ruff", "mypy", "lint-imports", "pytest"):
        (programs / name).write_text(f'#!/bin/sh\necho "$@" >> {name}.log\n')
        (programs / name).chmod(0o755)
    for target in targets:
        subprocess.run(["make", target, "PYTHON=true"], cwd=tmp_path, check=True)
    calls = (tmp_path / "pip.log").read_text().splitlines()
    assert calls == [f"install --constraint constraints.txt --editable {one}" for one in installed]


def needed_by(name, extra="", found=None):
    found = set() if found is None else found
    if (key := (canonicalize_name(name), extra)) not in found:
        found.add(key)
        for own in map(Requirement, requires(name) or ()):
            if not own.marker or own.marker.evaluate({"extra": extra}):
                for its_extra in ("", *own.extras):
                    needed_by(own.name, its_extra, found)
    return found


def test_the_demo_runs_with_every_other_package_hidden(tiny_folder, tmp_path):
    needed = {name for name, _ in needed_by("promptgraft")}
    hidden = [
        module
        for module, owners in packages_distributions().items()
        if needed.isdisjoint(map(canonicalize_name, owners))
        and module not in sys.stdlib_module_names
    ]
    assert {"pandas", "peft", "ray"} <= set(hidden)
    hide = f"import sys; sys.modules |= dict.fromkeys({hidden})"
    program = f"{hide}; from promptgraft.cli import main; main()"
    short = ["--model", tiny_folder, "--steps", "1", "--limit", "2"]
    subprocess.run([sys.executable, "-c", program, "demo", *short], cwd=tmp_path, check=True)
    assert (tmp_path / "demo-study/report.html").is_file()
