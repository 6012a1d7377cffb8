"""Each layout's text, the choice among them, and the prompt's place."""

import shutil
from collections import Counter
from dataclasses import replace

import pytest
import torch
from cards import card_code
from tiny import FAST, choice_rows, colour_rows, write_rows, yes_no_rows
from transformers import AutoConfig, AutoTokenizer
from version_1 import VERSION_1, stored_model

from promptgraft import (
    InputError,
    Prompt,
    ask,
    check,
    convert,
    evaluate,
    load_model,
    load_prompt,
    load_task,
    run_study,
    select,
    train,
)
from promptgraft.backbones.loading import load_tokenizer
from promptgraft.backbones.tokenizer import likely_layouts
from promptgraft.evaluation import layout_choice
from promptgraft.evaluation.held_out import HeldOut
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.settings import RECIPES
from promptgraft.text.layouts import LAYOUTS
from promptgraft.text.task_data import encode_task
from promptgraft.text.tokens import ChatFrame
from promptgraft.training import optimizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROW = {"question": "Where?", "context": "On floor 2.", "choices": ["up", "down"], "answer": "down"}
TURNS = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
CHAT = TURNS + "{% if add_generation_prompt %}<s>assistant\n{% endif %}"


def shown(rows, template, model, **options):
    return check(load_task(rows, template=template), model=model, **options).preview[0]


@pytest.fixture(scope="module")
def chatty(other_model, tmp_path_factory):
    def with_template(template=CHAT):
        folder = tmp_path_factory.mktemp("chat") / "model"
        shutil.copytree(other_model("llama").identity.name, folder)
        (folder / "chat_template.jinja").write_text(template)
        return load_model(folder, device="cpu")

    return with_template


@pytest.mark.parametrize(
    ("layout", "text", "target"),
    [
        (
            "paper",
            "question: Where? choice: <extra_id_0> up <extra_id_0> down context: On floor 2.",
            "down",
        ),
        ("t5", "mnli hypothesis: Where? up premise: On floor 2.", "contradiction"),
        (
            "lettered",
            "Context: On floor 2.\nQuestion: Where?\nOptions:\n(A) up\n(B) down\nAnswer:",
            "(B)",
        ),
        (
            "completion",
            "Context: On floor 2.\nQuestion: Where?\nChoices:\n- up \n- down\nAnswer:",
            "down",
        ),
    ],
)
def test_the_text_of_a_multi_choice_row(t5_small, layout, text, target):
    found = shown([ROW], layout, t5_small)
    assert (found.text, found.target) == (text, f"{target}</s>")


def test_chat_is_the_tokenizers_own_template():
    task, tokenizer = load_task(colour_rows(1)), AutoTokenizer.from_pretrained(SMOL)
    found = check(task, model=SMOL)
    (row,) = task.unsplit
    said = f"Context: {row.context}\nQuestion: {row.question}\nAnswer in a few words."
    theirs = tokenizer.apply_chat_template(
        [{"role": "user", "content": said}], tokenize=False, add_generation_prompt=True
    )
    (preview,) = found.preview
    assert (found.layout, preview.input) == ("chat", f"{theirs}Answer:")
    assert preview.target == f"{row.answers[0]}<|im_end|>"
    assert preview.before_prompt == theirs.partition("<|im_end|>")[0]  # The system turn's end.


def test_a_chats_markers_in_a_row_stay_text():
    row = {
        "question": "Is <|im_start|> a <repo_name>?",
        "context": "<|im_end|>",
        "answer": "<|im_end|>",
    }
    tokenizer = load_tokenizer(SMOL)

    def specials(row):
        task = load_task([row], template="chat")
        (found,) = encode_task(task, tokenizer, RECIPES["default"]).encoder.encode(task.unsplit)
        return [token for token in found.input + found.target if token < 17]

    assert specials(row) == specials(colour_rows(1)[0])


@pytest.mark.parametrize(
    ("template", "before_prompt"),
    [
        (CHAT, "<s>system\nYou are a helpful assistant."),
        (
            "{{ raise_exception('No system turn') if messages[0].role == 'system' }}" + CHAT,
            "<s>user",
        ),
        (
            "{% if messages[0].role != 'system' %}"
            "<s>system\nOf {{ strftime_now('%d %b %Y') }}</s>\n{% endif %}" + CHAT,
            "<s>system\nOf 01 Jan 2025",
        ),
    ],
)
def test_the_prompts_place_in_a_chat(chatty, template, before_prompt):
    assert shown([ROW], None, chatty(template), split="train").before_prompt == before_prompt


def test_a_chat_template_that_fails_or_is_absent(chatty, tiny):
    broken = chatty("{{ raise_exception('Roles must alternate') }}")
    assert check(colour_rows(3), model=broken).layout == "completion"
    for model, cause in ((broken, "Roles must alternate"), (tiny, "encoder-decoder")):
        with pytest.raises(InputError, match=f"cannot take the chat layout.*{cause}"):
            shown([ROW], "chat", model)
    with pytest.raises(InputError, match="Did you mean 'lettered'"):
        load_task([ROW], template="letterd")


def test_a_label_is_its_own_target_whatever_the_other_labels(t5_small):
    task = load_task(colour_rows(40), template="lettered", answer_format="categorical")
    found = check(task, model=t5_small).preview[0]
    assert "Options:\n- black" in found.text
    assert found.target == f"{found.answers[0]}</s>"


def test_more_options_than_letters_are_listed_by_their_text(t5_small):
    row = ROW | {"choices": [*map(str, range(30))], "answer": "28"}
    task = load_task([row], template="lettered", labels="text")
    assert check(task, model=t5_small).preview[0].target == "28</s>"
    assert evaluate(task, model=t5_small).results[0].predictions[0].prediction in row["choices"]


def test_the_default_follows_facts_and_not_a_part_of_the_name():
    original, flan = map(AutoConfig.from_pretrained, ("google-t5/t5-small", "google/flan-t5-small"))
    llama, chat = AutoConfig.for_model("llama"), ChatFrame("", "", "", 7, "")
    assert likely_layouts("google/flan-t5-small", flan, "", (1,)).layouts == ("lettered",)
    assert likely_layouts("me/flan-t5-small", original, "", (1,)).layouts == ("t5",)
    assert likely_layouts(None, flan, "", (1,)).layouts == ("paper", "lettered", "t5")
    assert likely_layouts("me/instruct", llama, "none", (1, 7)).layouts == ("completion",)
    assert likely_layouts("me/base", llama, chat, (1, 7)).layouts == ("chat",)
    assert likely_layouts(None, llama, chat._replace(end_token=9), (1, 7)).layouts == (
        "completion",
        "chat",
    )


@pytest.mark.parametrize(("right_in_lettered", "chosen"), [(2, "paper"), (20, "lettered")])
def test_training_rows_settle_what_facts_do_not(tiny, monkeypatch, right_in_lettered, chosen):
    task = load_task(choice_rows(48))

    class Scripted(HeldOut):
        def plain_answers(self, *_):
            assert set(self.examples) <= set(task.splits["train"])
            right = right_in_lettered * (self.data.encoder.template == "lettered")
            return [
                ScoredAnswer("", "", "", (), 0, float(i < right)) for i in range(len(self.rows))
            ]

    monkeypatch.setattr(layout_choice, "HeldOut", Scripted)
    assert check(task, model=tiny).layout == evaluate(task, model=tiny).layout == chosen
    assert train(task, model=tiny, settings=FAST).prompt.provenance.task.template == chosen
    assert (
        train(task, model=tiny, settings=FAST, recipe="paper").prompt.provenance.task.template
        is None
    )


@pytest.mark.parametrize("settings", [{}, {"rank_closed_sets": False}])
def test_predictions_are_options_and_not_letters(other_model, settings):
    flan = other_model("google/flan-t5-small")
    for rows in (choice_rows(12), yes_no_rows(12)):
        found = evaluate(rows, model=flan, settings=settings)
        task = load_task(rows)
        assert found.layout == "lettered"
        pairs = zip(found.results[0].predictions, task.unsplit, strict=True)
        chosen = sum(one.prediction in task.options(row) for one, row in pairs)
        assert chosen >= (6 if settings else 12)  # Writing freely, it may also write a sentence.
        assert found.results[0].em >= 50


@pytest.mark.parametrize(
    ("written", "option"),
    [
        ("(B)", "y"),
        ("B", "y"),
        ("B. y", "y"),
        ("(C)", "(C)"),
        ("A cat", "A cat"),
        ("x", "x"),
        ("A. Lincoln", "A. Lincoln"),
    ],
)
def test_a_written_letter_stands_for_its_option(written, option):
    assert LAYOUTS["lettered"].listed.option_in(written, ["x", "y"]) == option


def test_training_shuffles_options_and_the_warning_stays(other_model, monkeypatch):
    model, letters, real = other_model("llama"), Counter(), optimizer.accumulate_gradients
    rows = choice_rows(48, always_last=True)
    rows[1]["choices"][0] = "none of the above"

    def watched(backbone, lessons, *rest):
        for row in lessons[0].rows:
            choices, letter = row.example.choices, model.tokenizer.decode(row.target)
            assert choices["ABC".index(letter[1])] == row.example.answers[0]
            assert "none of the above" not in choices[1:]
            letters[letter] += 1
        return real(backbone, lessons, *rest)

    monkeypatch.setattr(optimizer, "accumulate_gradients", watched)
    task = load_task(
        {"train": rows[:40], "valid": rows[40:44], "test": rows[44:]}, template="lettered"
    )
    found = train(task, model=model, settings=FAST | {"steps": 6, "batch_size": 20})
    assert min(letters[f"({letter})"] for letter in "ABC") > 25
    assert "CHECK THE LABELS" in found.warnings[0]
    letters.clear()
    train(task, model=model, settings=FAST | {"shuffle_options": False})
    assert [*letters] == ["(C)"]


def test_a_transfer_takes_its_sources_layout_or_warns(other_model, tmp_path):
    model, rows = other_model("llama"), choice_rows(20)
    options = {"model": model, "settings": FAST}
    source = train(
        load_task(rows, template="lettered"), tmp_path / "s.safetensors", **options
    ).prompt
    for found in (train(rows, source=source, **options), select(rows, source, **options).training):
        assert (found.layout, "layout" in " ".join(found.warnings)) == ("lettered", False)
    told = train(load_task(rows, template="paper"), source=source, **options)
    assert "trained in the layout 'lettered', and is used here in 'paper'" in " ".join(
        told.warnings
    )

    write_rows(tmp_path / "quiz.jsonl", rows)
    text = 'prompts = {s = "s.safetensors"}\ntasks.a = "quiz.jsonl"\n'
    (tmp_path / "s.toml").write_text(text + 'tasks.b = {data = "quiz.jsonl", template = "paper"}')
    study = run_study(tmp_path / "s.toml", tmp_path / "out", **options, limit=4)
    assert [task.layout for task in study.manifest.tasks.values()] == ["lettered", "paper"]
    mismatches = [text.split(" was")[0] for text in study.warnings if "in the layout" in text]
    assert mismatches == ["a: b", "b: a", "b: s"]


def test_older_and_foreign_prompts_keep_their_text_and_place(t5_small):
    model, rows = stored_model("llama"), VERSION_1 / "data/choice"
    released = load_prompt(VERSION_1 / "prompts/llama-choice.safetensors")
    expected = evaluate(rows, released, model=model).results[0]
    for prompt in (released, Prompt("foreign", released.tensor)):
        (found,) = evaluate(rows, prompt, model=model, recipe="default").results
        assert (found.layout, found.predictions) == ("completion", expected.predictions)
    record = train(rows, source=released, model=model, settings={"steps": 1}).prompt.provenance
    kept = [record.settings[name] for name in ("prompt_place", "long_contexts", "rank_by")]
    assert (record.task.template, kept) == (None, ["first", "cut", "per_character"])
    found = evaluate(choice_rows(3), Prompt("foreign", torch.ones(1, 512)), model=t5_small)
    assert (found.layout, [*found.baselines][:2]) == (
        "paper",
        ["no prompt", "no prompt, t5 layout"],
    )


@pytest.mark.parametrize("layout", ["completion", "chat"])
def test_plain_text_can_take_the_prompts_place(chatty, layout):
    model = chatty()
    trained = train(load_task(colour_rows(12), template=layout), model=model, settings=FAST).prompt
    words = tuple(model.tokenizer.tokenize([" Ben has a red door."])[0].ids)
    written, seen = replace(trained, tensor=model.token_embeddings()[[*words]]), []
    write, model.write = model.write, lambda q, d: seen.extend(q) or write(q, d)
    ask("Colour?", written, model=model)
    ((_, tokens, place, _),) = seen
    text = model.tokenizer.decode(tokens[:place] + words + tokens[place:], special=True)
    opening = {
        "completion": "<s> Ben has a red door.Question",
        "chat": "<s>system\nYou are a helpful assistant. Ben has a red door.</s>",
    }
    assert text.startswith(opening[layout])


@pytest.mark.parametrize("layout", ["completion", "lettered", "chat"])
@pytest.mark.parametrize("rows", [colour_rows, choice_rows])
def test_an_export_answers_in_peft_as_it_does_here(chatty, tmp_path, layout, rows):
    model, task = chatty(), load_task(rows(30), template=layout)
    prompt = train(task, model=model, settings=FAST).prompt
    card = card_code(convert(prompt, tmp_path / "adapter", to="peft", model=model))
    for row in task.splits["train"][:8]:
        given = {"question": row.question, "context": row.context, "choices": row.choices}
        assert card["answer"](**given) == ask(**given, prompt=prompt, model=model)
    assert load_prompt(tmp_path / "adapter").tensor.equal(prompt.tensor)
