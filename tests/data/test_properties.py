"""Seeded property tests of the readers, the metrics and the prompt file, and the stated limits."""

import csv
import io
import json
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from tiny import FAST, colour_rows

from promptgraft import InputError, Prompt, ask, check, load_prompt, load_task, train
from promptgraft.evaluation.metrics import bootstrap_interval
from promptgraft.evaluation.scoring import Scorer
from promptgraft.prompts.files import prompt_bytes, write_prompt
from promptgraft.prompts.prompt import AdamState

seeded = settings(derandomize=True, max_examples=100, deadline=None)
words = st.text("abcXYZ 019,;|\t\"'.=é語\n", min_size=1, max_size=12).map(str.strip).filter(bool)
phrases = st.lists(st.sampled_from(["a", "The", "red", "door,", "Red", "1.5", "é", "!"])).map(
    " ".join
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@seeded
@given(
    rows=st.lists(st.tuples(words, words, words), min_size=1, max_size=4),
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    order=st.permutations(range(4)),
    dressing=st.sets(st.sampled_from(["mark", "title", "blank rows", "no last line end"])),
)
def test_a_table_reads_the_same_however_it_was_saved(
    folder, rows, separator, ending, case, order, dressing
):
    table = [
        [*map(case, ("question", "context", "answer", "added by"))],
        *([*r, "x"] for r in rows),
    ]
    lines = []
    for cells in table:
        csv.writer(line := io.StringIO(), delimiter=separator).writerow([cells[i] for i in order])
        lines += [line.getvalue().removesuffix("\r\n"), *[""] * ("blank rows" in dressing)]
    text = ending.join(["Our quiz, spring"] * ("title" in dressing) + lines)
    text += ending * ("no last line end" not in dressing)
    (folder / "rows.csv").write_bytes(text.encode("utf-8-sig" if "mark" in dressing else "utf-8"))
    task = load_task(folder / "rows.csv", answer_format="freeform")
    assert [(e.question, e.context, *e.answers) for e in task.unsplit] == rows


@pytest.mark.parametrize("suffix", [".csv", ".json", ".jsonl"])
@seeded
@given(st.data())
def test_a_mangled_file_is_read_or_refused_and_never_crashes(folder, suffix, data):
    rows = [{"question": "Why?", "choices": ["so", "no"], "answer": "so", "context": "So."}] * 2
    content = {
        ".csv": 'question,choices,answer\nWhy?,"[""so"", ""no""]",so\nHow?,so|no,no\n',
        ".json": json.dumps({"data": rows}),
        ".jsonl": "\n".join(map(json.dumps, rows)),
    }[suffix].encode()
    start = data.draw(st.integers(0, len(content)))
    patch = data.draw(
        st.sampled_from([b"", b'"', b"[", b"{}", b"\0", b"\xff", b",", b"null", b"\n"])
    )
    end = start + data.draw(st.integers(0, 14))
    (folder / f"rows{suffix}").write_bytes(content[:start] + patch + content[end:])
    try:
        examples = load_task(folder / f"rows{suffix}").unsplit
    except InputError as error:
        examples, message = (), str(error)
    assert all(e.question and e.answers for e in examples) if examples else "rows" in message


@seeded
@given(phrases, phrases, phrases)
def test_the_metrics(first, second, third):
    exact_match, f1 = (lambda *pair, part=part: Scorer()(*pair)[part] for part in (0, 1))
    assert Scorer("unicode")(first, [first]) == (1, 1)
    assert exact_match(first, [first]) == f1(first, [first]) == 1
    assert 0 <= exact_match(first, [second]) <= f1(first, [second]) == f1(second, [first]) <= 1
    assert f1(first, [second, third]) == max(f1(first, [second]), f1(first, [third]))
    assert exact_match(f" The  {first.upper()}!", [first]) == 1
    assert f1(" ".join(reversed(first.split())), [first]) == 1


@seeded
@given(st.lists(st.sampled_from([0, 0.25, 1]), min_size=1, max_size=40))
def test_an_interval_holds_its_mean_and_is_never_a_point(values):
    low, high = bootstrap_interval(values)
    assert 0 <= low <= 100 * np.mean(values) <= high <= 100
    assert low < high


@seeded
@given(
    arrays(
        np.float32,
        array_shapes(min_dims=2, max_dims=2),
        elements={"allow_nan": False, "allow_infinity": False},
    ),
    st.frozensets(st.integers(-(2**63), 2**63 - 1)),
    st.none() | st.integers(1, 10**9),
)
def test_a_prompt_file_gives_back_every_bit(folder, array, marks, step):
    tensor = torch.from_numpy(array.copy())
    adam = step and AdamState(step, -tensor, tensor.abs())
    write_prompt(Prompt("p", tensor, None, tensor, adam, marks), folder / "p.safetensors")
    back = load_prompt(folder / "p.safetensors")
    assert back.tensor.numpy().tobytes() == back.start.numpy().tobytes() == array.tobytes()
    assert (back.seen_rows, back.optimizer and back.optimizer.step) == (marks, step)


@pytest.fixture(scope="module")
def trained(tiny):
    return train(colour_rows(12), model=tiny, settings=FAST | {"inherit_optimizer": True}).prompt


@seeded
@given(st.data())
def test_a_damaged_prompt_file_is_refused_or_gives_the_same_tensor(folder, trained, data):
    content = bytearray(prompt_bytes(trained))
    place = data.draw(st.randoms(use_true_random=False)).randrange(len(content))
    content[place] ^= data.draw(st.integers(1, 255))
    (folder / "p.safetensors").write_bytes(content[: data.draw(st.sampled_from([None, place]))])
    with suppress(InputError):
        assert torch.equal(load_prompt(folder / "p.safetensors").tensor, trained.tensor)


@pytest.mark.parametrize("types", [(b'"F32"', b'"I32"'), (b'"I64"', b'"F64"')])
def test_a_prompt_file_with_a_damaged_number_type_is_refused(folder, trained, types):
    (folder / "p.safetensors").write_bytes(prompt_bytes(trained).replace(*types, 1))
    with pytest.raises(InputError, match="damaged"):
        load_prompt(folder / "p.safetensors")


def nested(depth):
    return "[" * depth + '"red"' + "]" * depth


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            lambda n: json.dumps(
                {"question": "Why?", "answer": "so", "context": "x" * (2_000_000 + n)}
            ),
            "2,000,000",
        ),
        (lambda n: f'{{"question": "Why?", "answer": {nested(32 + n)}}}', "nested"),
        (
            lambda n: f'{{"question": "Why?", "answer": "so", "notes": {nested(200 + 10**6 * n)}}}',
            "nested",
        ),
        (
            lambda n: json.dumps(
                {"question": "Why?", "answer": "c0", "choices": [f"c{i}" for i in range(1000 + n)]}
            ),
            "1,000",
        ),
    ],
    ids=["field", "answer nesting", "JSON nesting", "choices"],
)
def test_data_up_to_a_limit_is_read_and_past_it_refused(tmp_path, line, message):
    (tmp_path / "rows.jsonl").write_text(line(0))
    assert len(load_task(tmp_path / "rows.jsonl").unsplit) == 1
    (tmp_path / "rows.jsonl").write_text(line(1))
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        load_task(tmp_path / "rows.jsonl")


def test_limits_on_a_question_and_on_a_prompt(tiny, tmp_path):
    with pytest.raises(InputError, match=r"Row 1 .*4,096. Shorten"):
        check([{"question": "red " * 5000, "answer": "so"}], model=tiny)
    long = {"context": "red " * 5000, "model": tiny}
    with pytest.raises(InputError, match=r"The question .*4,096. Lower max_input_tokens"):
        ask("Colour?", **long, settings={"max_input_tokens": 16_000})
    ask("Colour?", context="red", model=tiny, settings={"max_input_tokens": 16_000})
    with pytest.raises(InputError, match=r"prompt_length.*2048"):
        train(colour_rows(12), model=tiny, settings={"prompt_length": 2049})
    np.save(tmp_path / "table.npy", np.ones((2049, 2)))
    with pytest.raises(InputError, match="at most 2,048"):
        load_prompt(tmp_path / "table.npy")
