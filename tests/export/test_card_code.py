"""Both cards' code gives the answers and confidences of `ask`."""

import json
import subprocess
import sys
from dataclasses import replace
from statistics import fmean

import pytest
import torch
from cards import asked, card_code, card_source
from test_serving import spaced_model, trained
from tiny import choice_rows, colour_rows, yes_no_rows

from promptgraft import Prompt, ask_all, convert, evaluate, load_task
from promptgraft.inference.verification import _evidence
from promptgraft.text.windows import Window

pytestmark = pytest.mark.filterwarnings("ignore:.*(Position ids|position ids|generation config)")

QUEUES = {"red": "card_is_late", "blue": "pin_lost", "green": "Refund", "black": "top_up_by_card"}
TICKETS = [row | {"answer": QUEUES[row["answer"]]} for row in colour_rows(24)]
# Unlike in length, and one of them is cut.
QUIZ = [
    row | {"choices": [*row["choices"], "a hat", " the door of Anna has a pen"][: 3 + n % 3]}
    for n, row in enumerate(choice_rows(12))
]
CLAIMS = [row | {"candidate": "red"} for row in yes_no_rows(24)]
FREE = [row | {"context": f"It rained. {row['context']} Ben is 3.5."} for row in colour_rows(12)]
JUDGED = "{question} {option}[ context: {context}] -> True/False"
# The rows, their layout, and settings.
CASES = {
    "labels": (TICKETS, "lettered", {}),
    "labels by token": (TICKETS, "paper", {"rank_by": "per_token"}),
    "labels calibrated": (TICKETS, "lettered", {"rank_by": "calibrated"}),
    "labels by character": (TICKETS, "completion", {"rank_by": "per_character"}),
    "yes or no": (CLAIMS, "lettered", {}),
    "letters": (QUIZ, "lettered", {"max_answer_tokens": 2}),
    "choices": (QUIZ, "completion", {}),
    "choices calibrated": (QUIZ, "paper", {"rank_by": "calibrated"}),
    "verdicts": (QUIZ, JUDGED, {}),
    "written": (FREE, "unanswerable", {}),
    "written by beams": (FREE, "completion", {"beams": 3}),
    "verified": (FREE, "t5", {}),
    "labels written": (TICKETS, "lettered", {"rank_closed_sets": False}),
}
CHAT_CASES = {
    "chat labels": (TICKETS, "chat", {}),
    "chat choices": (QUIZ, "chat", {}),
    "chat written": (FREE, "chat", {}),
}


def with_threshold(prompt, threshold, name=None):
    record = prompt.provenance.model_copy(update={"abstain_below": threshold})
    return replace(prompt, provenance=record, name=name or prompt.name)


def prompt_for(name, model):
    rows, layout, settings = (CASES | CHAT_CASES)[name]
    kind = {"answer_format": "categorical"} if rows is TICKETS else {}
    task = load_task(rows, template=layout, **kind)
    return trained(task, model, name, **{"max_answer_tokens": 6} | settings)


def abstaining(prompt, rows, model):
    """With a threshold between the confidences of two of the rows."""
    found = sorted({a.confidence for a in ask_all(rows, with_threshold(prompt, 0.0), model=model)})
    return with_threshold(prompt, fmean(found[-2:]), f"{prompt.name}, abstaining")


def assert_as_ask(found, rows, prompt, model):
    expected = ask_all(rows, prompt, model=model, settings={"copy_spelling": False})
    assert [answer for answer, _ in found] == [one.answer for one in expected], prompt.name
    assert [confidence for _, confidence in found] == pytest.approx(
        [one.confidence for one in expected], rel=2e-3, abs=0
    ), prompt.name


@pytest.fixture(scope="module")
def chatty(tmp_path_factory):
    return spaced_model(tmp_path_factory.mktemp("chatty"), "first", "</s>")


@pytest.mark.parametrize("kind", ["t5", "llama", "chat", "bart"])
def test_both_cards_rank_and_abstain_as_ask_does(kind, tiny, chatty, other_model, tmp_path):
    model = {"t5": tiny, "chat": chatty}.get(kind) or other_model(kind)
    names = {"chat": CHAT_CASES, "bart": ["choices", "written", "verified"]}.get(kind, CASES)
    prompts = {}
    for name in names:
        rows, prompt = asked((CASES | CHAT_CASES)[name][0][:4]), prompt_for(name, model)
        for one in (prompt, abstaining(prompt, rows, model)):
            prompts[one.name] = one, rows
    first, *others = (prompt for prompt, _ in prompts.values())
    folder = card_code(convert(first, tmp_path / "model", to="model", also=others, model=model))
    for name, (prompt, rows) in prompts.items():
        found = [folder["predict"](folder["prompts"][name], row) for row in rows]
        assert_as_ask(found, rows, prompt, model)
        withheld = {answer is None for answer, _ in found}
        assert withheld == {False, name.endswith("abstaining")}, name
        if name in ("labels", "chat labels"):
            assert {answer for answer, _ in found} <= {*QUEUES.values()}
        # A card for one prompt has only the code that this prompt needs.
        adapter = card_code(convert(prompt, tmp_path / name, to="peft", model=model))
        found = [adapter["predict"](adapter["PROMPT"], row) for row in rows]
        assert_as_ask(found, rows, prompt, model)


def test_the_code_runs_where_promptgraft_cannot_be_imported(tiny, other_model, tmp_path):
    jobs, expected = [], []
    for model, name, to in (
        (tiny, "labels", "model"),
        (tiny, "verified", "peft"),
        (other_model("llama"), "written", "model"),
        (other_model("llama"), "letters", "peft"),
    ):
        rows = asked(CASES[name][0][:4])
        prompt = abstaining(prompt_for(name, model), rows, model)
        folder = convert(prompt, tmp_path / name, to=to, model=model)
        jobs.append([str(folder), card_source(folder), [prompt.name] * (to == "model"), rows])
        settings = {"copy_spelling": False}
        expected.append([a.answer for a in ask_all(rows, prompt, model=model, settings=settings)])
    program = (
        "import json, os, sys\n"
        "sys.modules['promptgraft'] = None\n"
        "for folder, code, name, rows in json.load(sys.stdin):\n"
        "    os.chdir(folder)\n"
        "    exec(code, card := {'print': str})\n"
        "    print(json.dumps([card['answer'](*name, **row) for row in rows]))\n"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], input=json.dumps(jobs), capture_output=True, text=True
    )
    assert [*map(json.loads, done.stdout.splitlines())] == expected, done.stderr


def test_a_real_model_declines_and_verifies_as_in_ask(tiny, other_model, t5_small, tmp_path):
    """Tiny models never write the word for no answer, or words of their context."""
    context = "It rained. Anna keeps the key in Oslo. Ben left."
    questions = ("Where does Anna keep the key?", "How old is the king of Spain?")
    rows = [{"question": question, "context": context} for question in questions]
    for model, name in ((other_model("google/flan-t5-small"), "written"), (t5_small, "verified")):
        record = prompt_for(name, tiny).provenance.model_copy(update={"backbone": model.identity})
        ending = model.token_embeddings()[[model.tokenizer.end_token]].clone()
        prompt = with_threshold(Prompt(name, ending, provenance=record), 0.0)
        card = card_code(convert(prompt, tmp_path / name, to="peft", model=model))
        found = [card["predict"](card["PROMPT"], row) for row in rows]
        assert_as_ask(found, rows, prompt, model)
        assert found[0][0] == "Oslo"
        assert (found[1] == (None, 0)) == (name == "written")


def test_the_card_finds_an_answers_sentence_as_ask_does(tiny, tmp_path):
    prompt = with_threshold(prompt_for("verified", tiny), 0.5)
    card = card_code(convert(prompt, tmp_path, to="model", model=tiny))
    context = "Annabel paid 3.5 or 1,5. Is it 5 (net)? ANNA has a_b! Then Dr. Who left.No. 3"
    for words in ("Anna", "5", "3", "(net)", "5(net)", "Dr. Who", "left.", "a", "b", "No", "x", ""):
        expected = _evidence(context, words, Window(0, len(context), 1.0))
        assert card["sentence_of"](words, context) == expected


@pytest.mark.parametrize("to", ["peft", "model"])
def test_a_card_says_whether_its_scores_are_those_of_its_code(to, tiny, tmp_path):
    prompt, rows = prompt_for("letters", tiny), choice_rows(40)[12:]
    generated = prompt.provenance.generating.model_copy(update={"as_asked": False})
    record = prompt.provenance.model_copy(update={"generating": generated})
    earlier = replace(prompt, provenance=record)
    *_, fresh = cards = [
        (convert(one, tmp_path / str(n), to=to, task=task, model=tiny) / "README.md").read_text()
        for n, (one, task) in enumerate([(earlier, None), (prompt, None), (earlier, rows)])
    ]
    assert ["those of generated answers" in card for card in cards] == [True, False, False]
    found = evaluate(rows, prompt, model=tiny)
    assert found.mode == "rank"
    assert f"| this prompt | {found.results[0].em:.1f} |" in fresh


def test_a_card_says_if_its_scores_had_another_threshold(tiny, tmp_path):
    prompt = prompt_for("written", tiny)
    rows = [row | {"answer": ""} if n % 2 else row for n, row in enumerate(colour_rows(8, seed=7))]
    tasks = {True: load_task(rows, abstain=True), False: load_task(rows[::2])}
    for threshold, abstain, said in (
        (None, True, "always answers"),
        (0.5, False, "had to answer every row"),
        (0.5, True, None),
        (None, False, None),
    ):
        options = {"to": "peft", "task": tasks[abstain], "model": tiny, "overwrite": True}
        folder = convert(with_threshold(prompt, threshold), tmp_path, **options)
        card = (folder / "README.md").read_text()
        found = [text for text in ("always answers", "had to answer every row") if text in card]
        assert found == [said] * bool(said)


def test_an_adapter_of_no_tokens_and_one_for_a_sheet(tiny, tmp_path):
    rows = [{"text": row["context"], "label": row["answer"]} for row in TICKETS]
    sheet = trained(load_task(rows), tiny)
    for name, prompt in (("sheet", sheet), ("empty", replace(sheet, tensor=torch.zeros(0, 32)))):
        card = card_code(convert(prompt, tmp_path / name, to="peft", model=tiny))
        found = [card["predict"](card["PROMPT"], {"context": row["text"]}) for row in rows[:3]]
        assert_as_ask(found, [{"text": row["text"]} for row in rows[:3]], prompt, tiny)
