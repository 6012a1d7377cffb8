"""Prompts to and from other tools, and answers for a file of questions."""

import csv
import json

import numpy as np
import peft
import pytest
import torch
from cards import asked, card_code
from hub import MAIN
from tiny import FAST, choice_rows, colour_rows, write_rows
from transformers import AutoModelForSeq2SeqLM

from promptgraft import InputError, ask, ask_all, convert, evaluate, load_prompt, load_task, train
from promptgraft.backbones.protocol import Query

pytestmark = pytest.mark.filterwarnings("ignore:.*(Position ids|position ids|generation config)")


@pytest.mark.parametrize(
    ("kind", "recipe"),
    [
        *[("tiny", "default"), ("tiny", "paper"), ("t5_small", "default"), ("bart", "default")],
        *[("llama", "default"), ("distilbert/distilgpt2", "default")],
        *[("gemma3", "default"), ("mistral3", "default")],
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "default"),
    ],
)
def test_stock_peft_gives_the_same_answers_by_the_cards_code(
    request, other_model, kind, recipe, tmp_path
):
    model = request.getfixturevalue(kind) if kind in ("tiny", "t5_small") else other_model(kind)
    prompt = train(
        colour_rows(12), model=model, recipe=recipe, settings=FAST | {"max_answer_tokens": 7}
    ).prompt
    card = card_code(convert(prompt, tmp_path, to="peft", model=model))
    rows = colour_rows(6, seed=5)
    ours = [answer.answer for answer in ask_all(rows, prompt, model=model)]
    assert [card["answer"](**row) for row in asked(rows)] == ours
    assert any(ours)


def test_the_card_states_its_scores_and_the_lineage(tiny, colours, cli, tmp_path):
    source = train(load_task(colours, name="<b>*faq*"), model=tiny, settings=FAST).prompt
    quiz, file = write_rows(tmp_path / "quiz.jsonl", choice_rows(48)), tmp_path / "quiz.safetensors"
    prompt = train(quiz, file, source=source, model=tiny, settings=FAST).prompt
    for flags, split in (([], "valid"), (["--task", quiz, "--overwrite"], None)):
        assert cli("convert", file, tmp_path / "adapter", "--to", "peft", *flags).code == 0
        card = (tmp_path / "adapter/README.md").read_text()
        found = evaluate(quiz, prompt, model=tiny, split=split)
        (result,) = found.results
        assert (
            f"| this prompt | {result.em:.1f} | {result.em_interval[0]:.1f} to "
            f"{result.em_interval[1]:.1f} | {result.f1:.1f}" in card
        )
        assert f"{found.n} {'validation' if split else 'test'} rows" in card
    assert "&#60;b&#62;&#42;faq&#42;, then quiz" in card
    assert "<extra_id_0> {choice}" in (tmp_path / "adapter/prompt.json").read_text()
    assert "baseline: no prompt" in card
    assert "already exists" in cli("convert", file, tmp_path / "adapter", "--to", "peft").err

    back = load_prompt(tmp_path / "adapter")
    assert (back.seen_rows, back.provenance.lineage) == (
        prompt.seen_rows,
        prompt.provenance.lineage,
    )


def test_the_cards_input_text_is_the_one_that_was_scored(tiny, tmp_path):
    np.save(tmp_path / "bare.npy", np.ones((2, 32)))
    task = load_task(choice_rows(8), template="{choices} so {question}")
    folder = convert(tmp_path / "bare.npy", tmp_path / "out", to="peft", task=task, model=tiny)
    assert card_code(folder)["PROMPT"]["template"] == "{choices} so {question}"


@pytest.fixture
def adapter(tiny_folder, tmp_path):
    """As PEFT saves one by default: with twice the rows that it uses."""
    config = peft.PromptTuningConfig(task_type="SEQ_2_SEQ_LM", num_virtual_tokens=3)
    peer = peft.get_peft_model(AutoModelForSeq2SeqLM.from_pretrained(tiny_folder), config).eval()
    peer.save_pretrained(tmp_path / "adapter")
    return peer, tmp_path / "adapter"


def test_an_adapter_that_peft_saved_works_as_a_prompt(adapter, tiny, colours, cli, tmp_path):
    peer, folder = adapter
    prompt = load_prompt(folder)
    assert (len(peer.prompt_encoder["default"].embedding.weight), len(prompt.tensor)) == (6, 3)
    inputs, target = torch.tensor([[5, 6, 7, 1]]), torch.tensor([[8, 9, 1]])
    expected = peer(input_ids=inputs, attention_mask=torch.ones_like(inputs), labels=target).logits
    ours = tiny.answer_logits([Query(prompt.tensor, (5, 6, 7, 1))], [[(8, 9, 1)]])
    torch.testing.assert_close(ours, expected[0], atol=1e-4, rtol=1e-4)

    assert cli("convert", folder, tmp_path / "own.safetensors").code == 0
    scored = cli("eval", colours, "--prompt", tmp_path / "own.safetensors", "--json").json
    assert scored["model"] == tiny.identity.name


def test_an_adapter_by_its_hub_id(adapter, hub):
    files = {path.name: path.read_bytes() for path in adapter[1].iterdir()}
    hub.commits["team/adapter", MAIN] = files
    hub.commits["team/model", MAIN] = {"config.json": b"{}"}
    assert torch.equal(load_prompt("team/adapter").tensor, load_prompt(adapter[1]).tensor)
    for name, message in (("team/model", "not a PEFT adapter"), ("team/gone", "no such prompt")):
        with pytest.raises(InputError, match=message):
            load_prompt(name)


def test_other_adapters_are_refused_by_name(adapter, t5_small, tmp_path):
    file = adapter[1] / "adapter_config.json"
    config = json.loads(file.read_text())
    file.write_text(json.dumps(config | {"peft_type": "MULTITASK_PROMPT_TUNING"}))
    with pytest.raises(InputError, match="is a MULTITASK_PROMPT_TUNING adapter"):
        load_prompt(adapter[1])
    file.write_text(json.dumps(config | {"task_type": "SEQ_CLS"}))
    with pytest.raises(InputError, match="for SEQ_CLS, and was not trained to write text"):
        load_prompt(adapter[1])

    np.save(tmp_path / "wide.npy", np.ones((2, 512)))
    folder = convert(tmp_path / "wide.npy", tmp_path / "wide", to="peft", model=t5_small)
    assert "Not measured" in (folder / "README.md").read_text()
    (folder / "promptgraft.safetensors").unlink()
    file = folder / "adapter_config.json"
    file.write_text(file.read_text().replace("google-t5/t5-small", "t5-small"))
    ask("Why?", folder, model=t5_small)
    file.write_text(file.read_text().replace("t5-small", "google/flan-t5-small"))
    with pytest.raises(InputError, match="trained for google/flan-t5-small"):
        ask("Why?", folder, model=t5_small)


def test_an_array_works_as_a_prompt_and_one_that_holds_code_does_not_run(tmp_path):
    array = np.random.default_rng(0).normal(size=(32, 3)).astype(">f8").T
    np.save(tmp_path / "plain.npy", array)
    assert np.array_equal(load_prompt(tmp_path / "plain.npy").tensor, array.astype(np.float32))

    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.save(tmp_path / "trap.npy", np.array([Trap()]), allow_pickle=True)
    with pytest.raises(InputError, match="never loaded"):
        load_prompt(tmp_path / "trap.npy")
    assert not (tmp_path / "ran").exists()


def test_a_file_of_questions_is_answered_in_order(tiny, cli, tmp_path):
    prompt = tmp_path / "p.safetensors"
    train(colour_rows(20), prompt, model=tiny, settings=FAST)
    rows = [
        {**row, "context": row["context"] * (n % 3 + 1)} for n, row in enumerate(choice_rows(6))
    ]
    rows[1]["choices"], rows[2]["question"], rows[4]["question"] = [], "", "=1+1"
    for row in rows:
        del row["answer"]
    file = write_rows(tmp_path / "questions.jsonl", rows)
    result = cli("ask", "--file", file, "--prompt", prompt, "--out", tmp_path / "answers.csv")
    assert "1 row(s) have no question" in result.err
    with (tmp_path / "answers.csv").open(encoding="utf-8-sig") as lines:
        written = list(csv.DictReader(lines))
    alone = [row["question"] and ask(**row, prompt=prompt, model=tiny) for row in rows]
    assert [(row["id"], row["answer"]) for row in written] == [*zip("123456", alone, strict=True)]
    assert written[4]["question"] == "'=1+1"
    assert "1 cell(s) of" in result.err
    assert cli("ask", "--file", file, "--prompt", prompt).out.splitlines() == alone
    assert cli("ask", "Why?", "--file", file).code == cli("ask").code == 2


@pytest.mark.parametrize(
    ("text", "questions"),
    [
        ("\nquestion\nWho?\n\n-5\n\n", ["Who?", "", "-5"]),
        ("question,context\nWho?,Ben\n,\n-5,Anna\n,\n", ["Who?", "", "-5"]),
        ("question,context\r\r\nWho?,Ben\r\r\n-5,Anna\r\r\n", ["Who?", "-5"]),
    ],
)
def test_answers_line_up_with_a_sheet_that_has_empty_rows(tiny, tmp_path, text, questions):
    (tmp_path / "in.csv").write_bytes(text.encode())
    ask_all(tmp_path / "in.csv", out=tmp_path / "out.csv", model=tiny)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as lines:
        assert [row["question"] for row in csv.DictReader(lines)] == questions


def test_written_answers_keep_their_ids_and_start_no_cell(tiny, tmp_path):
    (tmp_path / "in.csv").write_bytes(b'id,question\n0,"one\r=1+1"\n7,\n2,two?\n')
    ask_all(tmp_path / "in.csv", out=tmp_path / "out.csv", model=tiny)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as lines:
        rows = [row[:2] for row in csv.reader(lines)]
    assert rows[1:] == [["0", "one\r=1+1"], ["7", ""], ["2", "two?"]]


def test_a_card_says_what_a_few_row_prompt_came_from(tiny, tmp_path):
    options = {"model": tiny, "baselines": False}
    sources = [
        train(load_task(choice_rows(n), name=f"s{n}"), settings=FAST, **options).prompt
        for n in (10, 12)
    ]
    settings = {"steps": 0, "max_answer_tokens": 4}
    found = train(colour_rows(20), source=sources, from_examples=1, settings=settings, **options)
    adapter, model = (
        (
            convert(found.prompt, tmp_path / to, to=to, model=tiny, allow_rows=True) / "README.md"
        ).read_text()
        for to in ("peft", "model")
    )
    assert "weights: s10 0.50, s12 0.50." in adapter
    assert "with 1 training row(s)" in adapter
    assert "no training step kept" in adapter
    for card in (adapter, model):
        assert "Anyone who has its vectors can read" in card
        assert ("the 17 cross-validated rows" in card, "flatter" in card) == (True, False)
