"""The exporting page's commands and calls, read from the page itself."""

import re
import shlex
from pathlib import Path

import pytest
from test_serving import trained
from tiny import colour_rows, save_other_model, yes_no_rows
from transformers import AutoModelForCausalLM

from promptgraft import ask, load_model
from promptgraft.prompts.files import write_prompt

PAGE = (Path(__file__).parents[2] / "docs/exporting.md").read_text()
SETUP, TRANSFORMERS, CTRANSLATE2, LLAMA = re.findall(r"^```python\n(.*?)^```", PAGE, re.S | re.M)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = save_other_model(tmp_path_factory.mktemp("llama"), "llama")
    weights = AutoModelForCausalLM.from_pretrained(folder)
    weights.generation_config.repetition_penalty = 5.0  # `ask` ignores a model's own settings.
    weights.save_pretrained(folder)
    return load_model(folder)


@pytest.fixture
def page(cli, model, tmp_path, monkeypatch):
    """The names that its first code defines, and the answer that a server must give."""
    monkeypatch.chdir(tmp_path)
    names = {}
    for name, rows in (("qa", colour_rows(12)), ("triage", yes_no_rows(24))):
        write_prompt(trained(rows, model, max_answer_tokens=6), Path(f"{name}.safetensors"))
    for line in re.findall(r"^promptgraft (.*)", PAGE, re.M):
        assert cli(*shlex.split(line)).code == 0
    exec(SETUP, names)
    expected = ask(**names["row"], prompt="qa.safetensors", model=model)
    assert expected
    return names, expected


def printed(code, names):
    lines = []
    exec(code, names | {"print": lines.append})
    return lines[0].partition("\n")[0].strip()


def test_transformers(page):
    assert printed(TRANSFORMERS, page[0]) == page[1]


def test_ctranslate2(page):
    pytest.importorskip("ctranslate2")
    assert printed(CTRANSLATE2, page[0]) == page[1]
