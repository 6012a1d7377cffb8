"""The catalog and other hub data sets, through the real download code. Every row is made up."""

import csv
import subprocess
import sys
from dataclasses import asdict, replace

import pytest
from hub import MAIN, parquet
from tiny import FAST, colour_rows, write_rows

from promptgraft import InputError, list_tasks, load_task, run_study
from promptgraft.data.catalog import CATALOG
from promptgraft.data.splits import split_as_in_paper

CONTEXT = "Anna has a red door."
LISTED = {"answers": ["red", "crimson"]}


def trivia(n, pages):
    return {
        "question_id": f"t{n}",
        "answer": {"aliases": ["crimson", "red"], "value": "red", "type": "WikipediaEntity"},
        "entity_pages": {"title": ["Doors"], "wiki_context": ["Not the context."]},
        "search_results": {"rank": [0], "search_context": pages},
    }


# For each data set: row n in its hub schema, and the right reading of its last row.
SCHEMAS = {
    "squad": (
        lambda n: {
            **{"id": f"s{n}", "title": "Doors", "context": CONTEXT},
            "answers": {"text": ["red", "red", "a red"], "answer_start": [11, 11, 9]},
        },
        {"context": CONTEXT, "answers": ("red", "a red")},
    ),
    "boolq": (
        lambda n: {"passage": CONTEXT, "answer": n % 2 == 0},
        {"context": CONTEXT, "answers": ("False",)},
    ),
    "multirc": (
        lambda n: {
            **{"paragraph": CONTEXT, "answer": "red", "label": n % 2},
            "idx": {"paragraph": 0, "question": n, "answer": n},
        },
        {"context": CONTEXT, "candidate": "red", "answers": ("True",)},
    ),
    "duorc": (
        lambda n: {
            **{"plot_id": "/m/1", "plot": CONTEXT, "title": "Doors", "question_id": f"d{n}"},
            **{"answers": ["red"] if n else [], "no_answer": not n},
        },
        {"context": CONTEXT, "answers": ("red",)},
    ),
    "nq_open": (lambda n: {"answer": ["red", "crimson"]}, {"answers": ("red", "crimson")}),
    "wq": (lambda n: {"url": "http://example.org/door", **LISTED}, {"answers": ("red", "crimson")}),
    "newsqa": (
        lambda n: {
            **{"context": CONTEXT, "key": f"k{n}", **LISTED},
            "labels": [{"start": [11], "end": [13]}],
        },
        {"context": CONTEXT, "answers": ("red", "crimson")},
    ),
    "triviaqa": (
        lambda n: trivia(n, ["Anna has", "a red door."]),
        {"context": CONTEXT, "answers": ("red", "crimson")},
    ),
    # No row has the lowest or the highest label, so only the catalog can tell where they start.
    "cosmosqa": (
        lambda n: {
            **{"id": f"c{n}", "context": CONTEXT, "label": 1 + n % 2},
            **{f"answer{i}": text for i, text in enumerate(["blue", "green", "red", "black"])},
        },
        {"context": CONTEXT, "choices": ("blue", "green", "red", "black"), "answers": ("red",)},
    ),
    "siqa": (
        lambda n: {
            **{"context": CONTEXT, "label": str(1 + n % 2)},
            **{"answerA": "blue", "answerB": "red", "answerC": "green"},
        },
        {"context": CONTEXT, "choices": ("blue", "red", "green"), "answers": ("red",)},
    ),
}


def publish(hub, name):
    """Each split in two shards, beside files that must not be fetched."""
    entry, make = CATALOG[name], SCHEMAS[name.removesuffix("-noctx")][0]
    if name == "triviaqa-noctx":
        make = lambda n: trivia(n, [])  # noqa: E731
    files = {"README.md": b"", "other/train-00000-of-00001.parquet": b"broken"}
    if "test" not in entry.hub_rows:
        files[entry.files.format(split="test").replace("*", "0000.parquet")] = b"unlabelled"
    for split, count in entry.hub_rows.items():
        rows = [{"question": f"{split} {n}?", **make(n)} for n in range(count)]
        for shard, part in enumerate([rows[: count // 2], rows[count // 2 :]]):
            number = f"000{shard}" if "/*" in entry.files else f"0000{shard}-of-00002"
            path = entry.files.format(split=split).replace("*", f"{number}.parquet")
            files[path] = parquet(part)
    hub.commits[entry.repository, entry.commit] = files
    return files


@pytest.fixture
def small_catalog(monkeypatch):
    for name, entry in CATALOG.items():
        monkeypatch.setitem(
            CATALOG, name, replace(entry, hub_rows=dict.fromkeys(entry.hub_rows, 20))
        )


def test_the_catalog_is_the_papers_table_1(shared, cli):
    with (shared / "paper/published_tasks.csv").open() as file:
        published = [list(row.values()) for row in csv.DictReader(file)]
    assert [list(map(str, asdict(task).values()))[:6] for task in list_tasks()] == published
    assert len(cli("tasks", "--json").json["tasks"]) == 16
    assert "cosmosqa-noctx" in cli("tasks").out


@pytest.mark.parametrize("name", CATALOG)
def test_every_task_loads_from_its_hub_schema(hub, small_catalog, name):
    publish(hub, name)
    task = load_task(name)
    expected = {"context": "", "choices": (), "candidate": ""}
    expected |= SCHEMAS[name.removesuffix("-noctx")][1]
    if name.endswith("-noctx"):
        expected["context"] = ""
    last = task.splits["test"][-1]
    assert {field: getattr(last, field) for field in expected} == expected
    assert [len(rows) for rows in task.splits.values()] == (
        [19, 19, 19] if name == "duorc" else [18, 2, 20]
    )
    last = split_as_in_paper(task).splits["train"][-1]
    assert last.question == ("train 19?" if name == "duorc" else "train 17?")
    entry = CATALOG[name]
    assert (task.name, task.answer_format, task.evidence) == (
        *(name, entry.answer_format, entry.evidence),
    )
    assert len(hub.downloads) == 2 * len(entry.hub_rows)
    assert len(task.warnings) == (name == "duorc")


def test_true_row_counts_and_the_cache(hub):
    publish(hub, "wq")
    task = load_task("wq")
    assert {split: len(rows) for split, rows in task.splits.items()} == CATALOG["wq"].rows
    assert load_task("wq") == task
    assert len(hub.downloads) == 4
    hub.stop()
    assert load_task("wq") == task


def test_no_context_is_the_noctx_task(hub, small_catalog):
    publish(hub, "triviaqa-noctx")
    assert load_task("triviaqa", no_context=True) == load_task("triviaqa-noctx")


@pytest.mark.parametrize("content", [None, b"cut short"], ids=["missing", "damaged"])
def test_a_wrong_row_count_is_refused(hub, small_catalog, content):
    files = publish(hub, "boolq")
    del files["data/train-00001-of-00002.parquet"]
    if content:
        files["data/train-00001-of-00002.parquet"] = content
    with pytest.raises(InputError, match=r"should have 20 rows in data/train.* and has 10"):
        load_task("boolq")


def test_without_a_network_the_error_leads_to_a_local_copy(hub, small_catalog, cli, tmp_path):
    files = publish(hub, "siqa")
    hub.stop()
    result = cli("check", "siqa")
    assert result.code == 2
    assert "Check the network. To use a local copy" in result.err
    for name, content in files.items():
        if "default" in name and "test" not in name:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
    task = load_task(tmp_path / "default", labels="from-1")
    assert [len(rows) for rows in task.splits.values()] == [18, 2, 20]


def test_a_local_folder_comes_before_the_catalog_and_says_so(hub, tmp_path, monkeypatch):
    write_rows(tmp_path / "squad/rows.jsonl", colour_rows(20))
    monkeypatch.chdir(tmp_path)
    assert "not the catalog's task" in load_task("squad").warnings[0]
    with pytest.raises(InputError, match="the catalog's task 'boolq'"):
        load_task("BoolQ")


@pytest.fixture
def quiz(hub):
    rows = [{"Ask": r["question"], "Reply": r["answer"]} for r in colour_rows(40)]
    hub.commits["team/quiz", MAIN] = {
        "dataset_infos.json": b"{}",
        "data/train-00000-of-00001.parquet": parquet(rows[:30]),
        "data/test-00000-of-00001.parquet": parquet(rows[30:]),
        "hard/train/0000.parquet": parquet(rows[:10]),
        "hard/validation/0000.parquet": parquet(rows[10:14]),
    }
    hub.commits["team/flat", MAIN] = {"all.parquet": parquet(rows), "big/train.csv": b"x"}
    hub.commits["team/script", MAIN] = {"script.py": b""}


@pytest.mark.parametrize(
    ("address", "sizes", "downloads"),
    [
        ("team/quiz", [27, 3, 10], 2),
        ("team/quiz/data/", [27, 3, 10], 2),
        ("team/quiz@refs/convert/parquet/hard", [9, 1, 4], 2),
        (f"team/quiz@{MAIN}/data/train-*.parquet", [24, 3, 3], 1),
        ("team/quiz/hard/train/0000.parquet", [8, 1, 1], 1),
        ("team/flat", [32, 4, 4], 1),
    ],
)
def test_any_data_set_by_its_address(hub, quiz, address, sizes, downloads):
    columns = {"question": "Ask", "answer": "Reply"}
    task = load_task(f"hf://datasets/{address}", columns=columns)
    assert [len(rows) for rows in task.splits.values()] == sizes
    assert (task.name, len(hub.downloads)) == (address[5:9], downloads)
    hub.stop()
    assert load_task(f"hf://datasets/{address}", columns=columns) == task


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://team/quiz", "not the address of a data set"),
        ("hf://datasets/", "not the address of a data set"),
        ("hf://datasets/team/gone", "Check its name and revision"),
        ("hf://datasets/team/script", "holds no data file.*refs/convert/parquet"),
    ],
)
def test_bad_addresses(quiz, address, message):
    with pytest.raises(InputError, match=message):
        load_task(address)


def test_a_study_names_catalog_tasks_and_addresses(hub, quiz, small_catalog, tiny, tmp_path):
    publish(hub, "boolq")
    (tmp_path / "study.toml").write_text(
        '[tasks.boolq-noctx]\n[tasks.quiz]\ndata = "hf://datasets/team/quiz"\n'
        'columns = { question = "Ask", answer = "Reply" }\n'
    )
    study = run_study(tmp_path / "study.toml", tmp_path / "out", model=tiny, settings=FAST)
    assert (study.missing, study.manifest.tasks["boolq-noctx"].evidence) == (0, "none")


_PEAK = """
import re, sys, promptgraft
peak = lambda: int(re.findall(r"VmHWM:.*?([0-9]+)", open("/proc/self/status").read())[0])
promptgraft.load_task(sys.argv[1])
before = peak()
task = promptgraft.load_task(sys.argv[2])
print(max(len(row.context) for row in task.unsplit))
print((peak() - before) // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_trivia_contexts_stream(tmp_path):
    """400 MB of search results in one row group must not be held at once."""
    for name, count in (("few", 64), ("many", 1600)):
        rows = [{"question": f"{n}?", **trivia(n, [f"{n:4} " * 50_000])} for n in range(count)]
        content = parquet(rows, use_dictionary=False, write_batch_size=8)
        (tmp_path / f"{name}.parquet").write_bytes(content)
    command = [sys.executable, "-c", _PEAK, tmp_path / "few.parquet", tmp_path / "many.parquet"]
    longest, megabytes = map(int, subprocess.check_output(command).split())
    assert 4000 < longest <= 4096
    assert megabytes < 100
