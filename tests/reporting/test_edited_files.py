"""A rerun keeps what the user edited, and takes nothing else for an edit."""

import json
import shutil
from pathlib import Path

import pytest
from simulated import simulate
from tiny import FAST

from promptgraft import InputError, read_study, run_study
from promptgraft.reporting import files as report_files
from promptgraft.reporting.files import write_report, write_study_files

FIRST = Path(__file__).parents[1] / "fixtures"
EDITS = {
    "report.html": (b"Findings", b"My findings"),
    "scores.csv": (b"vanilla", b"fresh"),
    "summary.json": (b'"missing": 0', b'"missing": 1'),
}


def edit(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))
    return path.read_bytes()


def kept(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*.edited-*")}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr("promptgraft.reporting.files.draw_figures", lambda _: {})

    def one(seed=0, overwrite=False, separate_files=True):
        results = simulate(["a", "b"], seeds=1, rows=20, seed=seed)
        write_report(results, None, tmp_path, separate_files=separate_files, overwrite=overwrite)

    return one


def test_a_study_keeps_every_edit_and_says_where(tiny, colours, tmp_path, caplog):
    def run(steps):
        settings = FAST | {"steps": steps}
        run_study(tmp_path / "study.toml", out, model=tiny, settings=settings)

    (tmp_path / "study.toml").write_text('tasks = ["colours.jsonl"]')
    out, expected = tmp_path / "out", {}
    run(1)
    run(2)
    fresh = {name: (out / name).read_bytes() for name in EDITS}
    assert not kept(out)
    for number in (1, 2):
        for name, (old, new) in EDITS.items():
            copy = name.replace(".", f".edited-{number}.")
            expected[copy] = edit(out / name, old, new * number)
        run(2)
        assert kept(out) == expected
        assert {name: (out / name).read_bytes() for name in EDITS} == fresh
    assert all(f"Your copy is now {out / name}" in caplog.text for name in expected)


@pytest.mark.parametrize("name", ["report.html", "summary.json", "tables/gains.csv"])
def test_a_report_stops_at_an_edit_or_moves_it_aside(write, tmp_path, name):
    write()
    mine = edit(tmp_path / name, b"a", b"A")
    with pytest.raises(InputError, match=f"{name} already exists"):
        write(seed=1)
    assert (tmp_path / name).read_bytes() == mine
    write(seed=1, overwrite=True)
    assert [*kept(tmp_path).values()] == [mine]


def test_an_edited_page_does_not_cost_the_tables(write, tmp_path):
    write()
    edit(tmp_path / "report.html", *EDITS["report.html"])
    write(overwrite=True, separate_files=False)
    assert (tmp_path / "tables/gains.csv").exists()


def test_an_interrupted_report_leaves_nothing_that_looks_edited(write, tmp_path, monkeypatch):
    def interrupted(path, content, real=report_files.write_atomically):
        if path.name == "summary.json":
            raise KeyboardInterrupt
        real(path, content)

    write()
    with monkeypatch.context() as patch:
        patch.setattr(report_files, "write_atomically", interrupted)
        with pytest.raises(KeyboardInterrupt):
            write(seed=1)
    write(seed=2)
    assert not kept(tmp_path)


@pytest.mark.parametrize("page_edited", [False, True])
def test_a_folder_of_format_version_1_loses_no_file(tmp_path, page_edited):
    folder = shutil.copytree(FIRST / "version-1/study", tmp_path / "study")
    summary = json.loads((FIRST / "version-1-summary.json").read_text())
    (folder / "report.html").write_text("A page of one megabyte.")
    summary["files"]["report.html"] = report_files.digest((folder / "report.html").read_bytes())
    (folder / "summary.json").write_text(json.dumps(summary, indent=1))
    # It has no digest of these two, so an edit cannot be ruled out.
    expected = {
        name.replace(".", ".edited-1."): (folder / name).read_bytes()
        for name in ("scores.csv", "summary.json")
    }
    if page_edited:
        expected["report.edited-1.html"] = edit(folder / "report.html", b"page", b"my page")
    study = read_study(folder)
    study.scores.pop()  # So that every file changes.
    write_study_files(study)
    assert kept(folder) == expected
