"""A flag, setting or argument that has no effect says so, and the work goes on."""

import re
import shlex

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from tiny import choice_rows, colour_rows, write_rows
from version_1 import VERSION_1

import promptgraft
from promptgraft.settings import AllSettings

QUICK = {"steps": 1, "prompt_length": 2, "max_answer_tokens": 3}
SHORT = "--set max_answer_tokens=3 --limit 3"


def unused_in(text):
    subjects = re.findall(r"(?m)(?:^|Warning: )([^:\n]+) ha(?:s|ve) no effect", text)
    return [name for subject in subjects for name in re.split(", | and ", subject)]


@pytest.fixture
def idle(caplog):
    def named():
        text = "\n".join(caplog.messages)
        caplog.clear()
        return unused_in(text)

    return named


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("check {data} {model}", []),
        ("check {data} {model} --data-seed 1 --evidence single", []),
        ("check {data} {model} --sheet Rows --labels letters", ["--sheet", "--labels"]),
        ("check {data} {model} --template t5 --set steps=3 --set beams=2", ["steps", "beams"]),
        ("eval {data} {model} {short} --overwrite --predictions {tmp}/p.jsonl", []),
        ("eval {data} {model} {short} --evidence none", ["--evidence"]),
        ("eval {data} {model} {short} --overwrite --set epochs=2", ["overwrite", "epochs"]),
        (
            "forgetting {data} --before {one} --after {two} {model} {short} --set dropout=true",
            ["dropout"],
        ),
        ("ask Why? {model} --context-file {data} --encoding cp1252", []),
        (
            "ask Why? {model} --sheet A --no-header --column id=1 --overwrite --encoding cp1252",
            ["--sheet", "--no-header", "--column", "--overwrite", "--encoding"],
        ),
        ("ask Why? {model} --context So. --no-context", ["--context"]),
        (
            "ask --file {data} {model} --column answer=answer --overwrite --sheet A",
            ["--column answer", "overwrite", "--sheet"],
        ),
        ("similarity {one} {two} {model} --device cpu", []),
        ("similarity {one} {two} {model} --device cpu --no-neurons", ["--model", "--device"]),
        (
            "convert {one} {tmp}/p.safetensors --limit 2 --data-seed 1 --device cpu",
            ["--limit", "--data-seed", "--device"],
        ),
        ("convert {one} {tmp}/adapter --to peft {model} --task {data} --limit 2 --device cpu", []),
        (
            "train {data} --out {tmp}/p.safetensors {model} {short} --steps 1 --set steps=9",
            ["--set steps"],
        ),
        (
            "study {study} --plan {model} {short} --steps 1 --workers 2 --threads 1 "
            "--checkpoint-seconds 5 --set lora_rank=2 --set random_baseline=uniform",
            ["--workers", "--threads", "--checkpoint-seconds", "lora_rank"],
        ),
    ],
)
def test_a_command_names_the_flags_that_it_ignores(cli, tmp_path, line, expected):
    data, study = write_rows(tmp_path / "qa.jsonl", colour_rows(10)), tmp_path / "study.toml"
    study.write_text('tasks = ["qa.jsonl"]')
    places = {"data": data, "study": study, "tmp": tmp_path, "model": VERSION_1 / "models/t5"}
    places |= {"one": VERSION_1 / "prompts/default.safetensors"}
    places |= {"two": VERSION_1 / "prompts/paper.safetensors"}
    quoted = {name: shlex.quote(str(path)) for name, path in places.items()}
    quoted |= {"model": f"--model {quoted['model']}", "short": SHORT}
    result = cli(*shlex.split(line.format(**quoted)), "--json")
    assert (result.code, unused_in(result.err)) == (0, expected)


def test_a_repeated_flag_says_that_the_last_counts(cli, tiny_folder, colours):
    flags = ["--limit", 1, "--limit", 2, "--set", "beams=1", "--set", "max_windows=2", "--json"]
    result = cli("check", colours, "--model", tiny_folder, *flags)
    assert re.findall(r"(\S+) takes one value", result.err) == ["--limit"]
    assert result.json["splits"]["train"] == 2


def test_reading_options_count_where_a_file_has_a_use_for_them(tmp_path, idle):
    rows, book = colour_rows(5), openpyxl.Workbook()
    for cells in (rows[0], *(row.values() for row in rows)):
        book.active.append([*cells])
    book.save(tmp_path / "qa.xlsx")
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "qa.parquet")
    for data, expected in [
        (tmp_path / "qa.xlsx", ["--encoding", "--labels"]),
        (tmp_path / "qa.parquet", ["--sheet", "--encoding", "--labels"]),
        (write_rows(tmp_path / "qa.jsonl", choice_rows(5)), ["--sheet"]),
        (choice_rows(5), ["--sheet", "--encoding"]),
    ]:
        promptgraft.load_task(data, sheet="Sheet", encoding="cp1252", labels="text")
        assert idle() == expected


def test_a_loaded_model_keeps_its_device_and_precision(tiny, idle):
    short = {"model": tiny, "settings": {"max_answer_tokens": 3}}
    promptgraft.ask("Why?", device="cpu", precision="fp32", engine="auto", **short)
    assert idle() == []
    prompt = promptgraft.train(
        colour_rows(7), model=tiny, settings=QUICK, checkpoint_seconds=1, baselines=False
    ).prompt
    assert idle() == ["checkpoint_seconds"]
    other = {"device": "cuda", "precision": "int8", "engine": "transformers"}
    promptgraft.forgetting(choice_rows(3), prompt, prompt, **short, **other)
    assert idle() == [*other]  # Once each, though it calls evaluate.


@pytest.mark.parametrize(
    ("rows", "settings", "expected"),
    [
        (colour_rows, {"length_penalty": 3, "rank_by": "total"}, ["rank_by", "length_penalty"]),
        (colour_rows, {"length_penalty": 3, "beams": 2, "max_windows": 1}, []),
        (colour_rows, {"long_contexts": "cut", "max_windows": 1}, ["max_windows"]),
        (colour_rows, {"folds": 2, "micro_batch_size": 1}, ["folds", "micro_batch_size"]),
        (choice_rows, {"beams": 3, "rank_by": "total"}, ["beams"]),
        (choice_rows, {"beams": 2, "rank_closed_sets": False, "rank_by": "total"}, ["rank_by"]),
    ],
)
def test_what_scoring_calls_idle_changes_no_answer(tiny, idle, rows, settings, expected):
    def predictions(own):
        found = promptgraft.evaluate(rows(3), model=tiny, settings={"max_answer_tokens": 3, **own})
        return found.results[0].predictions

    found = predictions(settings)
    assert idle() == expected
    assert found == predictions({k: v for k, v in settings.items() if k not in expected})


def test_folds_count_where_examples_are_chosen_for_the_input(tiny, idle):
    settings = {"folds": 2, "steps": 2, "max_answer_tokens": 3}
    found = promptgraft.evaluate(colour_rows(12), model=tiny, settings=settings, split="test")
    assert (idle(), "in_context" in found.baselines) == (["steps"], True)


@pytest.mark.parametrize(
    ("start", "settings", "expected"),
    [
        (
            {},
            {"lora_rate": 1, "written_rate": 1, "max_task_rows": 1, "epochs": 9, "folds": 2},
            ["lora_rate", "written_rate", "max_task_rows", "epochs"],
        ),
        (
            {},
            {"keep_by": "f1", "few_rows": 50, "folds": 2, "shuffle_options": False},
            ["few_rows", "folds", "shuffle_options"],
        ),
        (
            {"from_text": "Answer."},
            {"written_rate": 1, "relative_rate": False, "start": "normal", "few_rows": "none"},
            ["start"],
        ),
        ({"from_text": "Answer."}, {"steps": 0, "learning_rate": 9}, ["learning_rate"]),
    ],
)
def test_what_training_calls_idle_changes_no_prompt(tiny, idle, start, settings, expected):
    def trained(own):
        own = {"steps": 1, "max_answer_tokens": 3, **own}
        done = promptgraft.train(
            colour_rows(12), model=tiny, settings=own, baselines=False, **start
        )
        return done.prompt.tensor

    tensor = trained(settings)
    assert idle() == expected
    assert tensor.equal(trained({k: v for k, v in settings.items() if k not in expected}))


def test_select_adds_no_written_start(tiny, idle):
    settings = QUICK | {"written_rate": 1, "known_weight": 1}
    promptgraft.select(colour_rows(12), model=tiny, settings=settings, baselines=False)
    assert idle() == ["written_rate", "known_weight"]


def test_ask_reads_only_the_input_and_decoding_settings(tiny, idle):
    every = dict(AllSettings(beams=2, max_answer_tokens=3))
    promptgraft.ask("Why?", model=tiny, settings=every)
    assert every.keys() - set(idle()) == {
        *("choose_layout", "prompt_place", "max_input_tokens", "long_contexts", "max_windows"),
        *("max_answer_tokens", "beams", "length_penalty", "no_repeat_ngram", "tidy_spaces"),
        *("copy_spelling", "readable_labels", "max_listed_labels"),
    }
