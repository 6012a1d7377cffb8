"""Answers with characters that a T5 vocabulary lacks."""

import unicodedata

import pytest
from tiny import FAST

from promptgraft import InputError, ask, ask_all, check, evaluate, load_task, select, train
from promptgraft.search import model_choice
from promptgraft.text.spelling import Spelling
from promptgraft.text.tokens import LOST

COPIES = [
    ("What is the dose?", "The dose is <5 mg.", "<5 mg"),
    ("Where is the plant?", "The plant is in Öhringen.", "Öhringen"),
    ("Where was she born?", "She was born in Łódź in 1950.", "Łódź"),
    ("What is the limit for part 2?", "Part 2 has the limit {x2} in the sheet.", "{x2}"),
    ("Who wrote it?", "It was written by 鲁迅 in 1921.", "鲁迅"),
]


def test_an_answer_gets_its_contexts_own_characters(t5_small):
    rows = [dict(zip(("question", "context", "answer"), row, strict=True)) for row in COPIES]
    for row, found in zip(rows, ask_all(rows, model=t5_small), strict=True):
        assert found.answer == row["answer"] == row["context"][slice(*found.span)]
    assert evaluate(rows, model=t5_small).results[0].em == 100
    assert not any("cannot spell" in text for text in check(rows, model=t5_small).warnings)

    question, context, _ = COPIES[0]
    assert ask(question, context=context, model=t5_small, recipe="paper") == "5 mg"
    audited = check(rows, model=t5_small, settings={"copy_spelling": False})
    assert any("cannot spell 5 of 5" in text for text in audited.warnings)


@pytest.mark.parametrize(
    ("written", "source", "restored"),
    [
        ("?5 mg", "Give 5 mg, or a dose<5 mg.", "<5 mg"),
        ("5 mg", "The dose is <5 mg.", "<5 mg"),
        ("5 mg", "Not <5 mg, but 5 mg.", "5 mg"),
        ("x2", "It is {x2}.", "x2"),  # A prompt may have learned to leave the braces out.
        ("hringen", "It is in Öhringen.", "Öhringen"),
        ("ód", "Łódź, Poland", "Łódź"),
        ("?ód? branch", "Send it to Łódź.", "Łódź branch"),
        ("Gda?sk to ?ód?", "From Gdańsk  to\nŁódź.", "Gdańsk to Łódź"),
        ("Gdask", "In Gdańsk.", "Gdańsk"),
        ("?ód?", unicodedata.normalize("NFD", "In Łódź."), unicodedata.normalize("NFD", "Łódź")),
        ("11?2 m2", "It is 1½ m² large.", "1½ m²"),
        ("5", "价格是5元", "5"),
        ("Lodz", "In Łódź.", "Lodz"),
        ("07700900", "Call <07700 900>", "07700900"),
        ("?5", "From ≥5 to ≤5.", "?5"),  # Either could be meant.
        ("?5", "Nothing like it.", "?5"),
    ],
)
def test_what_is_restored(t5_small, written, source, restored):
    found = Spelling(t5_small.tokenizer).restore(written.replace("?", LOST), source)
    assert found == restored.replace("?", LOST)


def reviews(labels):
    return [{"question": f"Review {n}?", "answer": labels[n % 2]} for n in range(32)]


def test_options_that_tokenise_alike_are_refused(tiny, other_model):
    rows = reviews(["好评", "差评"])
    for call in (check, evaluate, train, select):
        with pytest.raises(InputError, match="cannot tell '好评' from '差评'"):
            call(rows, model=tiny)
    with pytest.raises(InputError, match="cannot tell '≤5' from '≥5'"):
        ask("Which?", choices=["≤5", "≥5"], model=tiny)
    assert check(rows, model=other_model("llama")).labels == ("好评", "差评")
    assert check(reviews(["好", "bad"]), model=tiny).labels == ("bad", "好")


def test_a_stray_row_of_such_options_gets_a_warning(tiny):
    rows = [{"question": f"{n}?", "choices": ["a", "b"], "answer": "a"} for n in range(20)]
    rows.append({"question": "Which?", "choices": ["≤", "≥"], "answer": "≥"})
    warnings = check(load_task(rows, labels="text"), model=tiny).warnings
    assert any("In 1 row(s) the model's vocabulary cannot tell" in text for text in warnings)


@pytest.mark.parametrize(
    ("answer", "context", "kind"),
    [
        ("é{}", "", "llama"),
        ("é{}", "It is é{}.", "t5"),
        ("好{}", "", "llama"),
        ("e{}", "", "t5"),
        ("e{}", "这是一封信 {}", "llama"),
    ],
)
def test_a_search_picks_a_model_that_can_read_the_rows_and_write_the_answers(
    tiny, other_model, monkeypatch, answer, context, kind
):
    models = {"t5": tiny.identity.name, "llama": other_model("llama").identity.name}
    monkeypatch.setattr(model_choice, "USUAL_MODEL", models["t5"])
    monkeypatch.setattr(model_choice, "SMALL_MODEL", models["llama"])
    rows = [
        {"question": f"Item {n}?", "context": context.format(n), "answer": answer.format(n)}
        for n in range(16)
    ]
    assert select(rows, settings=FAST | {"steps": 1}, built_in=False).search.model == models[kind]


def test_an_export_says_that_a_server_cannot_copy(tiny, tmp_path, cli):
    rows = [{"question": "What?", "context": f"It is é{n}.", "answer": f"é{n}"} for n in range(20)]
    train(rows, tmp_path / "qa.safetensors", model=tiny, settings=FAST, baselines=False)
    for kind in ("peft", "model"):
        done = cli("convert", tmp_path / "qa.safetensors", tmp_path / kind, "--to", kind)
        assert "cannot spell" in done.err
        assert "cannot spell" in (tmp_path / kind / "README.md").read_text()
