"""The manual's own commands and links, read from its pages."""

import csv
import re
import shlex
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from served import serving

from promptgraft.search import model_choice
from promptgraft.studies.study_file import read_study_file

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def test_the_tutorial_ends_with_the_answer_of_ask(cli, capsys, tmp_path, monkeypatch):
    """On a smaller real model, with nine rows and two steps."""
    for name in re.findall(r"examples/\S+", blocks("tutorial.md", "console")[0]):
        shutil.copy(ROOT / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    assert Path("deliveries.csv").read_text().startswith(*blocks("tutorial.md", "csv"))
    monkeypatch.setattr(model_choice, "USUAL_MODEL", small := "google/flan-t5-small")
    smaller = ["--steps", 2, "--limit", 9, "--minutes", 1000, "--no-baselines"]
    printed = []
    for line in "".join(blocks("tutorial.md", "sh")).splitlines():
        _, verb, *arguments = shlex.split(line.replace("google/flan-t5-base", small))
        result = cli(verb, *arguments, *(smaller if verb == "select" else ()))
        assert result.code == 0, f"{line}\n{result.err}"
        printed.append(result.out)
    with open("answers.csv", encoding="utf-8-sig") as file:
        assert len([row for row in csv.DictReader(file) if row["confidence"] and row["note"]]) == 16
    assert "on 9 new rows" in printed[5]
    assert "2027" in printed[2]
    (_, _, file), (_, url, _, body) = map(shlex.split, blocks("tutorial.md", "console")[1:])
    with serving(file, tmp_path / "log") as server:
        status, reply = server.call(urlsplit(url).path, body.encode())
        assert (status, reply["answer"]) == (200, printed[2].strip())
        Path("prompts").mkdir()
        shutil.copy(file, "prompts")
        for code in blocks("serving.md", "python"):
            exec(code.replace("http://127.0.0.1:8000", server.url), {})
    by_openai, by_hugging_face, in_python, _ = capsys.readouterr().out.splitlines()
    assert by_openai == by_hugging_face == in_python.rpartition(" ")[0]


def test_the_study_file_of_the_manual_is_valid(tmp_path):
    (tmp_path / "study.toml").write_text(*blocks("studies.md", "toml"), encoding="utf-8")
    study = read_study_file(tmp_path / "study.toml", settings={}, limit=None, replacements={})
    assert study.sources_for("faq") == ["quiz", "shown", "mixed"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    assert "../shared" not in text
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
