"""The serving page's commands and calls, read from the page itself."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from test_serving import trained
from tiny import colour_rows, save_other_model, yes_no_rows
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.llama_server import running_server, write_gguf
from promptgraft import ask, load_model
from promptgraft.prompts.files import write_prompt

PAGE = (Path(__file__).parents[2] / "docs/serving.md").read_text()
SETUP, TRANSFORMERS, CTRANSLATE2, LLAMA = re.findall(r"^```python\n(.*?)^```", PAGE, re.S | re.M)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It writes only letters. llama-server refuses to reply with bytes that are no text."""
    folder = save_other_model(tmp_path_factory.mktemp("letters"), "llama")
    weights, tokenizer = (
        AutoModelForCausalLM.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    for token, row in enumerate(weights.lm_head.weight.data):
        row *= bool(re.fullmatch(" ?[a-z]+", tokenizer.decode([token])))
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


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on the PATH")
def test_llama_server(page, tmp_path):
    pytest.importorskip("gguf")
    names, expected = page
    write_gguf("qa-model", tmp_path / "model.gguf")
    exec(LLAMA.partition("print(")[0], names)  # Its request goes to this test's own server.
    with running_server("llama-server", tmp_path) as send:
        found = send("tokenize", {"content": names["prompt"]["prefix"], "add_special": False})
        reply = send("completion", names["body"] | {"return_tokens": True})
    first, count = names["prompt"]["token_ids"].values()
    assert found["tokens"] == [*range(first, first + count)]
    text = names["tokenizer"].decode(reply["tokens"], skip_special_tokens=True)
    assert text.partition("\n")[0].strip() == expected
