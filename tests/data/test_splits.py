import pytest
from tiny import colour_rows, write_rows

from promptgraft import InputError, load_task
from promptgraft.data.splits import sample, split_as_in_paper, split_rows

GROUPED = [
    {"question": f"q{q}?", "context": f"context {c}", "answer": f"{c} {q}"}
    for c in range(50)
    for q in range(4)
]


def sizes(task):
    return {name: len(rows) for name, rows in task.splits.items()}


def ids(rows):
    return [row.id for row in rows]


def test_one_held_out_split_is_the_test_set_and_a_tenth_of_train_validates(tmp_path):
    write_rows(tmp_path / "qa_train.jsonl", colour_rows(25))
    write_rows(tmp_path / "dev-v1.1.jsonl", colour_rows(7))
    write_rows(tmp_path / "test.jsonl", [{"question": "hidden?", "label": -1}])
    write_rows(tmp_path / "latest.jsonl", colour_rows(3))
    task = load_task(tmp_path)
    assert sizes(task) == {"train": 22, "valid": 3, "test": 7}
    assert ids(split_as_in_paper(task).splits["valid"]) == ["23", "24", "25"]
    assert split_rows(task, "dev") == ("test", task.splits["test"])
    assert "latest.jsonl names no split" in task.warnings[0]
    assert "test.jsonl has no answers" in task.warnings[1]


def test_three_splits_and_shards_are_taken_as_they_are(tmp_path):
    for name, count in {
        "train-0-of-2-a9": 5,
        "train-1-of-2-7f": 6,
        "validation": 4,
        "test": 3,
    }.items():
        write_rows(tmp_path / f"{name}.jsonl", colour_rows(count))
    assert sizes(load_task(tmp_path)) == {"train": 11, "valid": 4, "test": 3}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train.jsonl", "train copy.jsonl"], "all claim the train split"),
        (["test.jsonl", "test (1).jsonl"], "all claim the test split"),
        (["dev-v1.1.jsonl", "dev-v2.0.jsonl"], "all claim the valid split"),
        (["train_test.jsonl"], "says test and train"),
        (["a.jsonl", "b.jsonl"], "no data file with train"),
    ],
)
def test_ambiguous_folders_are_refused(tmp_path, names, message):
    for name in names:
        write_rows(tmp_path / name, colour_rows(3))
    with pytest.raises(InputError, match=message):
        load_task(tmp_path)


def test_a_label_file_must_match_its_rows(tmp_path):
    path = write_rows(tmp_path / "dev.jsonl", [{"question": "q?", "A": "x", "B": "y"}] * 2)
    (tmp_path / "dev-labels.lst").write_text("2\n1\n")
    assert [row.answers for row in load_task(path).unsplit] == [("y",), ("x",)]
    (tmp_path / "dev-labels.lst").write_text("2\n")
    with pytest.raises(InputError, match="1 labels for 2 rows"):
        load_task(path)


def test_a_lone_file_keeps_a_contexts_questions_together():
    task = load_task(GROUPED)
    assert sizes(task) == {"train": 160, "valid": 20, "test": 20}
    assert sum(len({row.context for row in rows}) for rows in task.splits.values()) == 50


def test_the_data_seed_alone_decides_the_test_rows():
    test = load_task(GROUPED).splits["test"]
    without = load_task(GROUPED, no_context=True).splits["test"]
    assert ids(without) == ids(test) != ids(load_task(GROUPED, data_seed=1).splits["test"])
    assert {row.context for row in without} == {""}
    reordered = load_task(GROUPED[::-1]).splits["test"]
    assert {row.fingerprint for row in reordered} == {row.fingerprint for row in without}


@pytest.mark.parametrize("data_seed", range(8))
def test_a_huge_context_goes_to_training(data_seed):
    big = [{"question": f"b{i}?", "context": "big", "answer": f"a{i}"} for i in range(60)]
    task = load_task(big + GROUPED[:12], data_seed=data_seed)
    assert sum(row.context == "big" for row in task.splits["train"]) == 60
    assert all(sizes(task).values())


def test_a_single_context_is_split_by_question_with_a_warning():
    task = load_task([{"question": f"q{i}?", "context": "c", "answer": f"a{i}"} for i in range(20)])
    assert sizes(task) == {"train": 16, "valid": 2, "test": 2}
    assert "share their contexts" in task.warnings[0]


def test_a_limit_is_a_sample_in_input_order():
    rows = load_task(GROUPED).unsplit
    small, large = ids(sample(rows, 10, 0)), ids(sample(rows, 50, 0))
    assert small == sorted(small, key=int) != ids(rows[:10])
    assert set(small) < set(large)
    assert sample(rows, 999, 0) == rows
