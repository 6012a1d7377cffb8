"""Starts from written text, from a mix of sources, and on several tasks."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from middle import answers, no_prompt
from tiny import FAST, choice_rows, colour_rows, write_rows, yes_no_rows
from transformers import AutoTokenizer

from promptgraft import InputError, Prompt, ask, load_prompt, load_task, select, train
from promptgraft.backbones.protocol import Decoding, Query
from promptgraft.data.seen_rows import was_seen
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task
from promptgraft.text.written import pick_examples, write_out
from promptgraft.training import starts as wishes
from promptgraft.training.adapters import MixedPrompt
from promptgraft.training.batches import Batches
from promptgraft.training.starts import Start

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
WRITTEN = {"steps": 4, "max_answer_tokens": 4, "choose_layout": False}
ROWS = colour_rows(32)


@pytest.fixture
def picked(monkeypatch):
    """The rows of each written start, which no record names."""
    found, real = [], wishes.write_out

    def noting(encoder, text, examples, asked):
        found.append(examples)
        return real(encoder, text, examples, asked)

    monkeypatch.setattr(wishes, "write_out", noting)
    return found


@pytest.fixture(scope="module")
def llama(other_model):
    return other_model("llama")


@pytest.fixture(scope="module")
def sources(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for name, rows, length in (("short", yes_no_rows(20), 2), ("long", colour_rows(48, 5), 5)):
        settings = FAST | {"prompt_length": length, "choose_layout": False}
        task = load_task(rows, name=name)
        train(task, folder / f"{name}.safetensors", model=llama, settings=settings, baselines=False)
    return [folder / "short.safetensors", folder / "long.safetensors"]


def data_of(rows, model, template=None):
    return encode_task(load_task(rows, template=template), model.tokenizer, RECIPES["default"])


@pytest.mark.parametrize("kind", ["google-t5/t5-small", "gpt2", "llama", "gemma2", "bart"])
@pytest.mark.parametrize("rows", [colour_rows(12), choice_rows(12)], ids=["written", "ranked"])
def test_a_written_start_gives_the_answers_of_its_text(picked, kind, rows, other_model, t5_small):
    model = t5_small if "/" in kind else other_model(kind)
    plain = "Q: {question}[ C: {choices}] {context} A:"
    settings = WRITTEN | {"steps": 0, "few_rows": None}
    task = load_task(rows, template=plain)
    found = train(
        task,
        from_text="Be brief.",
        from_examples=2,
        model=model,
        settings=settings,
        baselines=False,
    )
    text = "Be brief.\n\n"
    for row in picked[-1]:
        marker = model.tokenizer.choice_marker
        options = "".join(f" {marker} {choice}" for choice in row.choices)
        text += (
            f"Q: {row.question}{options and ' C:'}{options} {row.context} A: {row.answers[0]}\n\n"
        )
    with_prompt, with_text = (
        answers(model, prompt, data_of(rows, model, template), task.unsplit)
        for template, prompt in ((plain, found.prompt.tensor), (text + plain, no_prompt(model)))
    )
    assert [one.prediction for one in with_prompt] == [one.prediction for one in with_text]
    assert [p.confidence for p in with_prompt] == pytest.approx(
        [p.confidence for p in with_text], rel=1e-2
    )


def test_in_a_chat_the_examples_are_earlier_turns(other_model):
    model, tokenizer = other_model(SMOLLM), AutoTokenizer.from_pretrained(SMOLLM)
    data = data_of(colour_rows(12), model, "chat")
    spec = Start(text="Name <|im_end|> colours.", examples=2).spec(
        data, recipe=RECIPES["default"], seed=0
    )
    asked = spec.data.rows["train"][0]

    def user(row):
        words = f"Context: {row.context}\nQuestion: {row.question}\nAnswer in a few words."
        return {"role": "user", "content": words}

    usual = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
    chat = [{"role": "system", "content": f"{usual}\nName < |im_end|> colours."}]
    for row in spec.adapter.writing.examples:
        chat += [user(row), {"role": "assistant", "content": f"Answer: {row.answers[0]}"}]
    text = tokenizer.apply_chat_template(
        [*chat, user(asked.example)], tokenize=False, add_generation_prompt=True
    )
    expected = tuple(tokenizer(text + "Answer:").input_ids)
    assert (
        asked.input[: asked.place] + spec.adapter.writing.tokens + asked.input[asked.place :]
        == expected
    )
    queries = (
        Query(spec.untrained(model).prompt, asked.input, asked.place),
        Query(no_prompt(model), expected),
    )
    ours, theirs = (model.write([query], Decoding(3))[0] for query in queries)
    assert ours.tokens == theirs.tokens
    assert ours.log_probability == pytest.approx(theirs.log_probability, abs=1e-3)


def test_written_rows_are_seen_but_neither_trained_nor_validated_on(llama, picked):
    task = load_task(ROWS + ROWS[:16])
    found = train(task, from_examples=6, model=llama, settings=WRITTEN, baselines=False)
    record = found.prompt.provenance
    written = {row.fingerprint for row in picked[-1]}
    others = [
        r for r in task.splits["train"] + task.splits["valid"] if r.fingerprint not in written
    ]
    assert len(written) == 6
    assert found.n == record.task.train_rows == len(others) < 48 - len(task.splits["test"]) - 6
    assert all(
        was_seen(r, found.prompt.seen_rows) for r in task.unsplit if r.fingerprint in written
    )


def test_a_context_that_stands_solved_in_the_start_is_not_judged(llama, picked):
    rows = [{**row, "question": f"{row['question']} {n}"} for row in ROWS[:10] for n in range(3)]
    options = {"model": llama, "settings": WRITTEN, "baselines": False, "all_rows": True}
    found = train(rows, from_examples=2, **options)
    contexts = {row.context for row in picked[-1]}
    assert (found.n, found.prompt.provenance.task.train_rows) == (30 - 3 * len(contexts), 28)


def test_select_needs_no_room_for_examples(other_model):
    rows = [{**row, "context": row["context"] * 22} for row in ROWS[:8]]
    settings = WRITTEN | {"max_input_tokens": 200, "steps": 1}
    found = select(rows, model=other_model("gpt2"), settings=settings)
    assert {one.source for one in found.ranking} == {None}
    assert "examples in the input" not in found.search.scores


def test_examples_are_nested_and_take_turns_among_the_labels(llama):
    rows = data_of(yes_no_rows(40), llama).rows["train"]
    picked = pick_examples(rows, 4, 0)
    assert picked[:2] == pick_examples(rows, 2, 0)
    assert Counter(row.example.answers for row in picked) == {("True",): 2, ("False",): 2}


def test_a_long_example_shows_the_window_with_its_answer(llama):
    filler = "Ben has a pen. " * 60
    rows = [{**row, "context": filler + row["context"] + " " + filler} for row in ROWS[:10]]
    recipe = RECIPES["default"].override({"max_input_tokens": 100})
    data = encode_task(load_task(rows), llama.tokenizer, recipe)
    row = data.task.splits["train"][0]
    writing = write_out(data.encoder, None, [row], row)
    assert len(writing.tokens) < 115
    assert writing.text.count(row.answers[0]) == 2


def test_a_mix_lines_its_sources_up_at_their_ends():
    short, long = torch.full((1, 2), 4.0), torch.tensor([[1.0, 2], [8, 8]])
    mix, logits = MixedPrompt((Prompt("a", short), Prompt("b", long))), torch.tensor([3.0, 1]).log()
    torch.testing.assert_close(
        mix.apply([torch.ones(2, 2), logits], None).prompt, torch.tensor([[2.0, 3], [6, 6]])
    )
    assert mix.weights([None, logits]) == pytest.approx([0.75, 0.25])


def test_a_mix_joined_with_examples_is_one_plain_prompt(cli, llama, sources, tmp_path):
    file, out = write_rows(tmp_path / "rows.jsonl", ROWS), tmp_path / "mix.safetensors"
    starts = ["--from", sources[0], "--from", sources[1], "--from-examples", 1]
    done = cli("train", file, "--out", out, *starts, "--steps", 8, "--no-baselines")
    prompt = load_prompt(out)
    record = prompt.provenance
    weights = {parent.name: parent.weight for parent in record.parents}
    assert [*weights] == [ancestor.name for ancestor in record.lineage] == ["short", "long"]
    assert sum(weights.values()) == pytest.approx(1)
    assert abs(weights["short"] - 0.5) > 0.01
    assert f"short {weights['short']:.2f}" in done.out
    assert len(prompt.tensor) == 5 + record.written.tokens
    torch.testing.assert_close(prompt.start[:3], load_prompt(sources[1]).tensor[:3])
    assert prompt.seen_rows > load_prompt(sources[0]).seen_rows | load_prompt(sources[1]).seen_rows
    assert isinstance(ask("What colour?", out, context="A red hat.", model=llama), str)


@pytest.mark.parametrize("few_rows", [300, None])
def test_select_races_a_described_start_beside_its_sources(llama, sources, few_rows):
    start = {"from_sources": sources, "from_text": "Answer:", "from_examples": 2}
    settings = WRITTEN | {"few_rows": few_rows}
    found = select(ROWS, sources[:1], model=llama, settings=settings, baselines=False, **start)
    joined = (
        "a mix of short.safetensors, long.safetensors + the written instruction + "
        "2 written example(s)"
    )
    assert {one.source for one in found.ranking} == {None, str(sources[0]), joined}
    assert found.training.n == (27 if few_rows else 3)


def test_one_prompt_on_several_tasks(cli, llama, tmp_path):
    files = [
        write_rows(tmp_path / f"{name}.jsonl", rows)
        for name, rows in (("truth", yes_no_rows(20)), ("colours", colour_rows(48)))
    ]
    out, model = tmp_path / "both.safetensors", llama.identity.name
    found = cli("train", *files, "--out", out, "--model", model, "--steps", 3, "--json").json
    tasks = found["tasks"]
    assert {name: (own["n"], own["mode"]) for name, own in tasks.items()} == {
        "truth": (2, "rank"),
        "colours": (5, "generate"),
    }
    mean = sum(own["validation"]["f1"] for own in tasks.values()) / 2
    assert found["validation"]["f1"] == pytest.approx(mean) == found["history"][-1]["f1"]
    record = load_prompt(out).provenance
    assert [own.task.labels for own in record.tasks] == [("True", "False"), ()]
    assert (record.task.name, record.task.labels) == ("truth + colours", ())
    assert record.settings["rank_by"] is None  # Each task is ranked by its own rule later too.
    assert "same rows" in cli("train", files[0], files[0], "--out", tmp_path / "x.safetensors").err


def test_a_large_task_is_capped_and_still_meets_all_its_rows(llama):
    recipe = RECIPES["default"].override({"max_task_rows": 13, "batch_size": 7})
    small, large = data_of(yes_no_rows(10), llama), data_of(colour_rows(48), llama)
    batches = Batches(Start().spec(small, large, recipe=recipe, seed=0))
    met = [[row.example for step in range(9) for row in batches.at(step)[n]] for n in (0, 1)]
    assert [*map(len, met)] == [3 * 8, 3 * 13]
    assert set(met[1]) == set(large.task.splits["train"])


@pytest.mark.parametrize("command", [train, select])
def test_bad_starts_are_refused_before_any_step(command, sources, llama, other_model, tiny):
    steps, mix = [], "source" if command is train else "from_sources"
    other = train(ROWS, model=tiny, settings=FAST, baselines=False).prompt
    cases = {
        "Ask for at most 2[58] examples": {"from_examples": 40, "model": "no/such-model"},
        "Give 1 or more": {"from_examples": 0, "model": "no/such-model"},
        "is blank": {"from_text": " ", "model": "no/such-model"},
        "different backbones": {mix: [sources[0], other]},
        "same prompt twice": {mix: [other, replace(other, name="copy")]},
        "room for a prompt of .* fewer examples": {
            "from_examples": 12,
            "model": other_model("gpt2"),
        },
        "Shorten the text, or lower": {"from_text": "red " * 3000, "model": llama},
        "leave a fresh prompt random": {"settings": {"steps": 0}, "model": llama},
    }
    for message, options in cases.items():
        with pytest.raises(InputError, match=message):
            command(ROWS, callback=steps.append, **options)
    assert not steps


def test_unsaved_sources_that_share_a_name_are_each_checked(tiny):
    other = [{**row, "question": f"So {row['question']}"} for row in ROWS]
    options = {"model": tiny, "settings": WRITTEN | {"steps": 1}, "baselines": False}
    seen, unseen = (train(rows, **options).prompt for rows in (ROWS, other))
    assert seen.name == unseen.name
    for sources in ([seen, unseen], [unseen, seen]):
        warnings = train(ROWS, source=sources, **options).warnings
        assert sum("was trained or validated on" in text for text in warnings) == 1
