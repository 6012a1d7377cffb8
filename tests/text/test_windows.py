"""Long contexts, and the place of an answer in them."""

import itertools
import json

import pytest
from tiny import FAST, colour_rows
from version_1 import VERSION_1, stored_model

from promptgraft import ask, ask_all, check, convert, evaluate, load_task, train
from promptgraft.data.spans import find_span
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task
from promptgraft.text.windows import Document

FILLER = [f"Crate {n} was counted on a quiet day, and nothing was amiss." for n in range(300)]
FACT = "The lighthouse keeper is called Marta Okafor."
DOCUMENT = " ".join([*FILLER[:200], FACT, *FILLER[200:]])
ROW = {
    "question": "What is the lighthouse keeper called?",
    "context": DOCUMENT,
    "answer": "Marta Okafor",
}


def encoder(model, **settings):
    return encode_task(
        load_task([ROW]), model.tokenizer, RECIPES["default"].override(settings)
    ).encoder


@pytest.mark.parametrize("text", [DOCUMENT, "楼下的厨房很大。" * 200])
def test_windows_overlap_and_cover_the_document(other_model, text):
    windows = sorted(Document(other_model("gpt2").tokenizer, text, 96).windows("?"))
    assert (windows[0].start, windows[-1].stop) == (0, len(text))
    assert all(a.start < b.start < a.stop for a, b in itertools.pairwise(windows))
    assert text != DOCUMENT or all(
        set(text[a:b].split()) <= set(text.split()) for a, b, _ in windows
    )


def test_an_answer_is_found_far_into_a_document(t5_small, cli, tmp_path):
    (found,) = evaluate([ROW], model=t5_small).results[0].predictions
    assert DOCUMENT[slice(*found.span)] == found.prediction == "Marta Okafor"
    assert evaluate([ROW], model=t5_small, recipe="paper").results[0].f1 == 0
    written = "\r\n  " + DOCUMENT.replace("amiss. ", "amiss.\r\n")
    (tmp_path / "doc.txt").write_bytes(written.encode("utf-8-sig"))
    flags = ["--model", "google-t5/t5-small", "--context-file"]
    asked = cli("ask", ROW["question"], *flags, tmp_path / "doc.txt", "--json").json
    assert written[slice(*asked["span"])] == asked["answer"] == "Marta Okafor"
    assert 0.5 < asked["confidence"] <= 1
    (tmp_path / "doc.pdf").write_bytes(b"%PDF-1.7")
    for name, message in (("doc.pdf", "not plain text"), ("gone.txt", "no such file")):
        refused = cli("ask", "Who?", *flags, tmp_path / name)
        assert (refused.code, message in refused.err) == (2, True)
    ask_all([ROW | {"context": written}], out=tmp_path / "a.jsonl", model=t5_small)
    assert json.loads((tmp_path / "a.jsonl").read_text())["span"] == asked["span"]


def test_training_sees_the_answers_window_and_answering_cannot_know_it(t5_small):
    (example,) = load_task([ROW | {"question": "Which crate, 7 or 8, was counted?"}]).unsplit
    own = encoder(t5_small, max_windows=2)
    (taught,) = own.encode([example])
    assert FACT in t5_small.tokenizer.decode(taught.input)
    assert (taught.example, len(taught.input) <= 412) == (example, True)
    (read,) = own.readings([example.asked])
    assert len(read) == 2
    assert taught.input not in [row.inputs[0] for row, _ in read]


def test_a_document_is_tokenized_once_for_all_its_questions(t5_small, monkeypatch):
    own, sizes, real = encoder(t5_small), [], t5_small.tokenizer.tokenize
    monkeypatch.setattr(
        t5_small.tokenizer, "tokenize", lambda t: sizes.extend(map(len, t)) or real(t)
    )
    own.readings(load_task([ROW | {"question": f"Crate {n}?"} for n in range(5)]).unsplit)
    assert sum(size >= len(DOCUMENT) for size in sizes) == 1


def test_released_prompts_keep_cutting_unless_asked(caplog):
    options = {"context": DOCUMENT, "model": stored_model("t5")}
    prompt = VERSION_1 / "prompts/default.safetensors"
    ask("Colour?", prompt, **options, settings={"long_contexts": "windows"})
    assert "Only the first" not in caplog.text
    ask("Colour?", prompt, **options, recipe="default")
    assert "To read it all, set long_contexts=windows" in caplog.text


def test_a_comparison_says_when_only_one_side_reads_windows():
    model, old = stored_model("t5"), VERSION_1 / "prompts/default.safetensors"
    new = train(
        colour_rows(12), source=old, model=model, settings={"steps": 1, "long_contexts": "windows"}
    ).prompt
    found = evaluate([ROW], [new, old], model=model).results
    assert ["long_contexts differs" in " ".join(one.warnings) for one in found] == [False, True]


def test_the_audit_and_training_with_windows(tiny, tmp_path):
    rows = [ROW | {"context": f"{n} {DOCUMENT[11000:13000]}"} for n in range(10)]
    task = load_task(rows, template="paper")
    audit = check(task, model=tiny).audit["train"]
    assert (audit.long_contexts, audit.cut_inputs, audit.lost_answers) == (8, 0, 0)
    assert check(task, model=tiny, recipe="paper").audit["train"].lost_answers == 8
    found = train(task, model=tiny, settings=FAST | {"steps": 1})
    assert found.prompt.provenance.settings["long_contexts"] == "windows"
    card = convert(found.prompt, tmp_path, to="peft", model=tiny) / "README.md"
    assert "reading long contexts in windows" in card.read_text()


@pytest.mark.parametrize(
    ("answer", "context", "place"),
    [
        ("red", "A bored red cat", (8, 11)),
        ("Red", "red, then Red", (10, 13)),
        ("5 %  more", "It is 5%\nMORE.", (6, 13)),
        ("a+b (c)", "So a+b (c).", (3, 10)),
        ("B2", "在B2层", (1, 3)),
        ("5", "From 3.5 or 5,000 to 5.", (21, 22)),
        ("blue", "A red cat", None),
        ("", "A red cat", None),
    ],
)
def test_an_answers_place(answer, context, place):
    assert find_span(answer, context, 0, len(context)) == place
