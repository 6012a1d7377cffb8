"""Rare words are planted in rows, ids and folder names, and looked for in all that is written."""

import shutil
from dataclasses import replace

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file
from tiny import FAST, colour_rows, write_rows

import promptgraft
from promptgraft import InputError, convert, load_prompt, select, train
from promptgraft.evaluation.held_out import Answers
from promptgraft.evaluation.in_context import InContext
from promptgraft.prompts.provenance import HOLDS_ROWS

PLANTED = ("quokka", "wombat", "axolotl", "narwhal", "pangolin")
FEW = {"steps": 2, "batch_size": 4, "max_answer_tokens": 12}


@pytest.fixture(scope="module")
def home(tmp_path_factory, tiny_folder):
    folder = tmp_path_factory.mktemp("home") / "narwhal"
    shutil.copytree(tiny_folder, folder / "pangolin")
    rows = [
        {
            "id": f"{number}@axolotl.example",
            "question": row["question"],
            "context": f"quokka {row['context']}",
            "answer": "wombat",  # The audit then sounds an alarm about it.
        }
        for number, row in enumerate(colour_rows(32))
    ]
    # These get warnings that name the file and quote an answer.
    rows.append({**rows[0], "question": "Who?", "answer": ""})
    write_rows(folder / "rows.jsonl", rows)
    rows += [{**rows[0], "question": f"What is {n}?", "answer": "abc"[n]} for n in range(3)]
    write_rows(folder / "more.jsonl", rows)
    return folder


@pytest.fixture(scope="module")
def model(home):
    return promptgraft.load_model(home / "pangolin", device="cpu")


def found_in(place, model):
    """In each file's bytes, and in the tokens nearest to each of its matrices."""
    table = torch.nn.functional.normalize(model.token_embeddings(), dim=1)
    texts = []
    for file in [place] if place.is_file() else filter(lambda p: p.is_file(), place.rglob("*")):
        texts.append(file.read_bytes().decode("latin-1"))
        tensors = load_file(file).values() if file.suffix == ".safetensors" else ()
        for tensor in (one for one in tensors if one.shape[1:] == table.shape[1:]):
            texts.append(model.tokenizer.decode((tensor @ table.T).argmax(1).tolist()))
    assert texts
    return {word for word in PLANTED if any(word in text for text in texts)}


def exports(prompt, folder, **options):
    for kind in ("peft", "model"):
        yield convert(prompt, folder / kind, to=kind, progress=False, **options)


@pytest.mark.parametrize("command", [train, select])
@pytest.mark.parametrize("file", ["rows.jsonl", "more.jsonl"])
def test_no_output_holds_a_row_an_id_or_a_path(command, file, home, model, tmp_path):
    out = home / f"{tmp_path.name}.safetensors"
    result = command(home / file, out=out, model=model, settings=FEW, progress=False)
    told = " ".join(getattr(result, "training", result).warnings)
    assert ("narwhal" in told, "wombat" in told or file == "rows.jsonl") == (True, True)
    assert not load_prompt(out).holds_rows
    copy = convert(out, tmp_path / "copy.safetensors")
    scored = exports(out, tmp_path / "scored", task=write_new_rows(home, tmp_path))
    for place in (out, copy, *exports(out, tmp_path), *scored):
        assert found_in(place, model) == set()


def test_a_folder_that_is_a_task_or_a_source_is_not_named(home, model, tmp_path):
    folder = home / "axolotl"
    write_rows(folder / "train.jsonl", [{**row, "answer": "red"} for row in colour_rows(20)])
    write_rows(folder / "test.jsonl", colour_rows(4))
    source = promptgraft.Prompt("noise", torch.ones(3, 32))
    adapter = convert(source, home / "wombat", to="peft", model=model)
    settings, out = FEW | {"few_rows": None}, tmp_path / "qa.safetensors"
    found = train(
        [folder, home / "rows.jsonl"], out, source=str(adapter), model=model, settings=settings
    )
    assert [*found.tasks] == ["axolotl", "rows"]
    for place in (out, *exports(out, tmp_path)):
        assert found_in(place, model) == set()


def write_new_rows(home, tmp_path):
    rows = [{**row, "answer": "wombat"} for row in colour_rows(12)]
    return write_rows(home / tmp_path.name / "new.jsonl", rows)


def test_a_studys_prompts_hold_none_either(home, model, tmp_path):
    (home / "study.toml").write_text('tasks = ["rows.jsonl", "more.jsonl"]')
    study = promptgraft.run_study(home / "study.toml", tmp_path, model=model, settings=FAST)
    files = {score.prompt for score in study.scores if score.prompt}
    assert [found_in(file, model) for file in files] == [set()] * 4


def test_a_search_keeps_the_examples_as_a_baseline_even_when_they_win(home, model, monkeypatch):
    real = InContext.answers

    def always_right(self, scored):
        return Answers([replace(one, f1=1.0) for one in real(self, scored).scored], None)

    monkeypatch.setattr(InContext, "answers", always_right)
    result = select(home / "rows.jsonl", model=model, settings=FEW, progress=False)
    assert result.search.scores["examples in the input"].f1 == 100
    assert result.search.saved != "examples in the input"
    assert f"--from-examples {result.training.in_context_examples}" in result.search.advice
    assert [one.source for one in result.ranking] == [None]
    assert result.training.prompt.provenance.written is None


def test_rows_that_were_asked_for_are_declared_by_every_descendant(home, model, tmp_path, cli):
    def trained(name, **options):
        out = tmp_path / f"{name}.safetensors"
        own = {"model": model, "settings": FEW, "baselines": False, "progress": False}
        result = train(home / "rows.jsonl", out, **own, **options)
        assert (HOLDS_ROWS in result.warnings) == load_prompt(out).holds_rows
        return out

    fresh, written = trained("fresh"), trained("written", from_examples=2)
    child = trained("child", source=written)
    mix, grandchild = trained("mix", source=[fresh, child]), trained("grandchild", source=child)
    instructed = trained("instructed", source=fresh, from_text="What colour")
    holds = [load_prompt(one).holds_rows for one in (written, child, mix, grandchild)]
    assert (holds, load_prompt(instructed).holds_rows) == ([True] * 4, False)
    assert found_in(written, model) == found_in(child, model) == {"quokka", "wombat"}

    for kind in ("peft", "model"):
        refused = cli("convert", grandchild, tmp_path / kind, "--to", kind)
        assert (refused.code, "--allow-rows" in refused.err) == (2, True)
        assert not (tmp_path / kind).exists()
    with pytest.raises(InputError, match="holds training rows"):
        convert(fresh, tmp_path / "both", to="model", also=mix)
    for folder in exports(child, tmp_path, allow_rows=True):
        assert "holds training rows" in (folder / "README.md").read_text()
    assert load_prompt(tmp_path / "peft").holds_rows
    assert load_prompt(convert(child, tmp_path / "copy.safetensors")).holds_rows


def test_a_local_model_is_found_again_only_on_this_machine(home, model, tmp_path, monkeypatch):
    out = tmp_path / "qa.safetensors"
    train(home / "rows.jsonl", out, model=model, settings=FAST, baselines=False)
    assert load_prompt(out).provenance.backbone == model.identity
    answer = promptgraft.ask("What colour?", out)

    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "another machine"))
    with pytest.raises(InputError, match="Name that folder with --model"):
        promptgraft.ask("What colour?", out)
    assert promptgraft.ask("What colour?", out, model=home / "pangolin") == answer
