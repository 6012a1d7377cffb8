"""A prompt as tokens of a standard model folder."""

import errno
import json
import os
import resource
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from cards import asked, card_code
from tiny import (
    FAST,
    choice_rows,
    colour_rows,
    save_other_model,
    save_tiny_model,
    yes_no_rows,
)
from tokenizers import Tokenizer, normalizers, pre_tokenizers, processors
from tokenizers.models import BPE
from tokenizers.trainers import BpeTrainer
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from promptgraft import InputError, Prompt, ask_all, convert, load_model, load_task, train
from promptgraft.backbones.protocol import Query
from promptgraft.export import grafting
from promptgraft.inference.saved_prompts import answering_recipe, laid_out_for
from promptgraft.prompts.files import write_prompt
from promptgraft.text.layouts import LAYOUTS, TRUTH
from promptgraft.text.task_data import make_encoder

CHAT = (
    "<s>{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ END }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant] {% endif %}"
)


def trained(rows, model, name="faq", template=None, **settings):
    task = rows if template is None else load_task(rows, template=template)
    found = train(task, model=model, settings=FAST | {"steps": 1} | settings, baselines=False)
    return replace(found.prompt, name=name)


def entries(folder):
    return json.loads((folder / "prompts.json").read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_same_tokens(card, name, prompt, model, rows, task=None):
    """The client's text gives the tokens that `eval` has, with the new ones at the prompt's."""
    entry, read = card["prompts"][name], load_task(rows)
    examples = [example for split in read.splits.values() for example in split]
    template, recipe = laid_out_for(
        prompt, examples, None, answering_recipe(prompt, None, None), None
    )
    records = {own.task.name: own.task for own in prompt.provenance.tasks}
    labels = records.get(task, prompt.provenance.task).labels
    first, count = entry["token_ids"].values()
    for row in make_encoder(model.tokenizer, template, recipe, labels).encode(examples):
        fields = {key: getattr(row.example, key) for key in ("question", "context", "choices")}
        fields["question"] = rows[int(row.example.id) - 1]["question"]  # As it was written.
        form = card["input_for"](entry, fields, task)
        for option, (tokens, _) in zip(fields["choices"] or [""], row.pairs, strict=False):
            text = card["text_for"](entry, form, fields | {"option": option})
            expected = [*tokens[: row.place], *range(first, first + count), *tokens[row.place :]]
            assert card["encode"](entry, text)[0].tolist() == expected


@pytest.fixture(scope="module")
def faq(tiny):
    return trained(colour_rows(12), tiny)


@pytest.mark.parametrize(
    "kind",
    [
        *("t5", "untied t5", "mt5", "bart", "llama", "gemma2", "gpt2", "bloom"),
        *("gemma3", "gemma4", "gemma4_text", "mistral3"),
    ],
)
def test_the_folder_reads_its_prompts_and_is_otherwise_the_original(
    kind, tiny, other_model, tmp_path
):
    if kind == "untied t5":
        model = load_model(save_tiny_model(tmp_path / "base", tie_word_embeddings=False))
    else:
        model = tiny if kind == "t5" else other_model(kind)
    prompt = trained(colour_rows(12), model, max_answer_tokens=7)
    # Tied to the output layer, one of these would have the highest logit of all.
    loud = 50 * model.token_embeddings()[5:9].clone()
    loud = replace(prompt, name="loud ü/x y", tensor=torch.cat([loud, -loud]))
    card = card_code(convert(prompt, tmp_path / "out", to="model", also=[loud], model=model))

    rows, size = colour_rows(4, seed=5), len(model.token_embeddings())
    ours = [answer.answer for answer in ask_all(rows, prompt, model=model)]
    assert [card["answer"]("faq", **row) for row in asked(rows)] == ours
    assert any(ours) or kind == "mt5"  # That one repeats its padding token.
    assert card["model"].generation_config.suppress_tokens == [*range(size, size + 11)]
    for vectors, ids in ((loud.tensor[:0], []), (loud.tensor, range(size + 3, size + 11))):
        expected = model.answer_logits([Query(vectors, (5, 6, 7))], [[(8,)]])[0]
        start = {"decoder_input_ids": torch.tensor([model.answer_start])}
        found = card["model"](
            torch.tensor([[*ids, 5, 6, 7]]), **(start if model.answer_start else {})
        ).logits[0, -1]
        torch.testing.assert_close(found[:size], expected, atol=1e-3, rtol=1e-3)
        assert found[size:].max() < found[:size].max()
    # vLLM refuses a Gemma 2 whose config is not tied.
    tied = json.loads((tmp_path / "out/config.json").read_text())["tie_word_embeddings"]
    assert (
        tied == ("logit_bias" in " ".join(card["prompts"]["faq"]["warnings"])) == (kind == "gemma2")
    )


def test_t5_keeps_its_spare_rows_and_what_llama_cpp_reads(t5_small, tmp_path):
    prompt = Prompt("faq", t5_small.token_embeddings()[100:140].clone())
    folder = convert(prompt, tmp_path, to="model", model=t5_small)
    card, rows = card_code(folder), colour_rows(2)
    assert entries(folder)["faq"]["token_ids"] == {"first": 32128, "count": 40}
    assert len(card["tokenizer"]) == card["model"].config.vocab_size == 32168
    assert card["tokenizer"].decode([32099, 32100, 32167], skip_special_tokens=True) == ""
    assert card["model"].shared.weight[:32128].equal(t5_small.token_embeddings())
    ours = [answer.answer for answer in ask_all(rows, prompt, model=t5_small)]
    assert [card["answer"]("faq", **row) for row in asked(rows)] == ours
    added = json.loads((folder / "added_tokens.json").read_text())
    assert (sorted(added.values()), added["<|soft:faq:39|>"]) == ([*range(32000, 32168)], 32167)
    assert (folder / "spiece.model").is_file()
    assert len({path.stat().st_mode for path in folder.iterdir()}) == 1


def spaced_model(folder, spaces, end):
    """A Llama whose tokenizer marks spaces in one of SentencePiece's ways, and can chat."""
    save_other_model(folder, "llama")
    pieces = Tokenizer(BPE(unk_token="<pad>"))
    pieces.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=spaces.replace("old", "never"))
    if spaces == "old":
        pieces.normalizer = normalizers.Prepend("▁")
    trainer = BpeTrainer(
        vocab_size=200,
        special_tokens=["<pad>", "</s>", "<s>"],
        initial_alphabet=[*map(chr, range(33, 127)), "\n"],
        show_progress=False,
    )
    pieces.train_from_iterator(["Context: a.\n Question: [user] [system] assistant.\n"], trainer)
    pieces.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 2)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token="</s>", bos_token="<s>")
    tokenizer.chat_template = CHAT.replace("END", json.dumps(end))
    tokenizer.save_pretrained(folder)
    return load_model(folder)


@pytest.mark.parametrize(
    ("spaces", "end"), [("first", "</s>"), ("first", "\n"), ("always", "</s>"), ("old", " |")]
)
def test_the_prefix_gives_the_trained_tokens_whatever_spaces_a_tokenizer_adds(
    spaces, end, tmp_path
):
    model, rows = spaced_model(tmp_path / "base", spaces, end), colour_rows(12)
    prompts = [
        trained(rows, model, f"{layout}-{place}", layout, prompt_place=place)
        for layout in ("completion", "chat")
        for place in ("inside", "first")
    ]
    card = card_code(convert(prompts[0], tmp_path / "out", to="model", also=prompts[1:]))
    for prompt in prompts:
        assert_same_tokens(card, prompt.name, prompt, model, rows[:3])
    assert card["prompts"]["completion-inside"]["add_special_tokens"]
    assert "assistant." in card["prompts"]["chat-inside"]["prefix"].partition("<|soft")[0]


def test_a_tokenizer_that_no_prefix_suits_is_refused(tmp_path):
    model = spaced_model(tmp_path / "base", "always", "!")
    prompt = trained(colour_rows(12), model, template="chat")
    with pytest.raises(InputError, match="changes the text beside a new token"):
        convert(prompt, tmp_path / "out", to="model", model=model)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("layouts", ["paper t5", "lettered completion chat"])
def test_a_client_builds_the_input_of_every_layout_and_task(layouts, tiny, tmp_path):
    model = tiny if "t5" in layouts else spaced_model(tmp_path / "base", "first", "</s>")
    labelled = [{**row, "context": "No hint."} for row in colour_rows(24)]
    data = {"free": colour_rows(12), "quiz": choice_rows(12), "truth": yes_no_rows(24)}
    data["labels"] = labelled
    prompts = []
    for layout in layouts.split():
        tasks = [load_task(rows, name=name, template=layout) for name, rows in data.items()]
        tasks[-1] = load_task(labelled, name="labels", template=layout, answer_format="categorical")
        prompts.append(trained(tasks, model, layout, max_answer_tokens=8))
    prompts.append(trained(data["quiz"], model, "own", "{ {choices} } {question}[ {context}]"))
    card = card_code(convert(prompts[0], tmp_path / "out", to="model", also=prompts[1:]))
    for prompt in prompts[:-1]:
        for task, rows in data.items():
            odd = {"question": " Is {this} </s>\r\nthe\xa0[end]?", "context": ""}
            assert_same_tokens(card, prompt.name, prompt, model, [rows[0], rows[1] | odd], task)
    assert_same_tokens(card, "own", prompts[-1], model, data["quiz"][:2])

    ranked, quiz = prompts[-2], choice_rows(6)
    ours = [answer.answer for answer in ask_all(quiz, ranked, model=model)]
    assert [card["answer"](ranked.name, "quiz", **row) for row in asked(quiz)] == ours
    assert "must be ranked" in " ".join(card["prompts"][ranked.name]["warnings"])
    entry = card["prompts"]["own"]
    forged = card["encode"](entry, card["plain"](entry, entry["prefix"]))
    assert forged.max() < entry["token_ids"]["first"]


def test_what_a_plain_server_does_not_do_is_said(tiny, faq, cli, tmp_path):
    long = [{**row, "context": row["context"] * 30} for row in colour_rows(12)]
    unsure = faq.provenance.model_copy(update={"abstain_below": 0.5})
    prompts = {
        "faq": faq,
        "windows": trained(long, tiny, max_input_tokens=96),
        "ranking": trained(yes_no_rows(24), tiny),
        "threshold": replace(faq, provenance=unsure),
    }
    for name, prompt in prompts.items():
        write_prompt(prompt, tmp_path / f"{name}.safetensors")
    first, *others = (tmp_path / f"{name}.safetensors" for name in prompts)
    also = [part for path in others for part in ("--also", path)]
    result = cli("convert", first, tmp_path / "out", "--to", "model", *also, "--json")
    assert result.json["format"] == "model"
    found, said = entries(tmp_path / "out"), " ".join(result.err.split())
    assert found.pop("faq")["warnings"] == []
    for name, entry in found.items():
        (warning,) = entry["warnings"]
        assert name in warning
        assert f"{name}: {warning}" in said
        assert warning in (tmp_path / "out/README.md").read_text()
    assert [*found] == ["windows", "ranking", "threshold"]


@pytest.mark.parametrize("length", [0, 2048])
def test_a_prompt_of_any_length(length, tiny, faq, tmp_path, monkeypatch):
    monkeypatch.setattr("promptgraft.api.models.check_shape", lambda *_: None)
    prompt = replace(faq, tensor=torch.randn(length, 32))
    card = card_code(convert(prompt, tmp_path, to="model", model=tiny))
    assert_same_tokens(card, "faq", prompt, tiny, colour_rows(2))
    assert card["model"].shared.weight[len(tiny.token_embeddings()) :].equal(prompt.tensor)


def test_a_task_gives_the_first_prompt_its_input_and_scores(tiny, faq, tmp_path):
    task = load_task(choice_rows(8), template="{choices} so {question}")
    bare = Prompt("bare", torch.ones(2, 32))
    found = entries(convert(bare, tmp_path, to="model", also=faq, task=task, model=tiny))
    assert found["bare"]["template"] == "{choices} so {question}"
    assert found["faq"]["template"] == "question: {question} context: {context}"
    assert "8 test rows" in (tmp_path / "README.md").read_text()


def test_a_task_with_fewer_labels_leaves_the_input_as_trained(tiny, tmp_path):
    rows = [{**row, "context": "No hint."} for row in colour_rows(24)]
    prompt = trained(load_task(rows, template="lettered", answer_format="categorical"), tiny)
    some = [{**row, "context": "None."} for row in rows if row["answer"] in ("red", "blue")]
    plain, scored = (
        entries(convert(prompt, tmp_path / name, to="model", model=tiny, task=task))["faq"]
        for name, task in (("plain", None), ("scored", some))
    )
    assert len(plain["inputs"][0]["labels"]) > 2
    assert scored["template"] == plain["template"]


def test_a_prompt_for_several_tasks_is_served_as_ask_lays_it_out(tiny, tmp_path):
    data = {"truth": yes_no_rows(24), "free": colour_rows(12)}
    prompt = trained([load_task(rows, name=n, template="t5") for n, rows in data.items()], tiny)
    for task in (None, colour_rows(4, seed=7)):
        out = convert(prompt, tmp_path, to="model", model=tiny, task=task, overwrite=True)
        assert_same_tokens(card_code(out), "faq", prompt, tiny, colour_rows(2))
        assert_same_tokens(card_code(out), "faq", prompt, tiny, data["truth"][:2], "truth")


def test_the_card_reads_an_answer_as_eval_does(tiny, tmp_path):
    quiz, truth = (
        trained(rows, tiny, name, "lettered", rank_closed_sets=False)
        for name, rows in (("quiz", choice_rows(12)), ("truth", yes_no_rows(24)))
    )
    card, layout = card_code(convert(quiz, tmp_path, to="model", also=truth)), LAYOUTS["lettered"]
    for name, form, options, texts in (
        ("quiz", layout.listed, ("red", "A. Lincoln"), ["B", "(A) x", "A. r", "A. Lincoln", "Z"]),
        ("truth", layout.truth, TRUTH, ["Yes.", "no, never", "nothing", ""]),
    ):
        own, row = card["prompts"][name]["inputs"][0], {"choices": options * (name == "quiz")}
        found = [card["meaning"](own, row, text) for text in texts]
        assert found == [form.option_in(text, options) for text in texts] != texts
    readable = {"choices": None, "yes_or_no": False, "labels": {"pin lost": "pin_lost", "x": "X"}}
    found = [card["meaning"](readable, {}, text) for text in ("pin lost", "Pin lost", "x y")]
    assert found == ["pin_lost", "Pin lost", "x y"]
    with pytest.raises(ValueError, match="at most 26"):
        card["answer"]("quiz", question="q", context="c", choices=[*map(str, range(27))])
    with pytest.warns(UserWarning, match="Shorten its context"):
        card["encode"](card["prompts"]["quiz"], "red " * 500)


def test_the_originals_rotary_settings_stay_and_its_generation_settings_go(tmp_path):
    base = save_other_model(tmp_path / "base", "llama")
    config = json.loads((base / "config.json").read_text())
    del config["rope_parameters"]
    changing = {"repetition_penalty": 1.3, "min_length": 9, "num_beams": 2, "suppress_tokens": [7]}
    changing |= {"do_sample": True, "temperature": 0.5, "top_k": 3, "bad_words_ids": [[8]]}
    (base / "config.json").write_text(json.dumps(config | changing | {"rope_theta": 5e5}))
    settings = changing | {"eos_token_id": [1, 2], "penalty_last_n": 9}  # That one is llama.cpp's.
    (base / "generation_config.json").write_text(json.dumps(settings))
    out = convert(Prompt("faq", torch.ones(1, 32)), tmp_path / "out", to="model", model=base)
    saved = json.loads((out / "config.json").read_text())
    assert (saved["rope_theta"], saved.keys() & changing) == (5e5, set())
    found = json.loads((out / "generation_config.json").read_text())
    del found["transformers_version"]
    assert found == {"eos_token_id": [1, 2], "suppress_tokens": [config["vocab_size"]]}


def test_the_tokenizers_settings_have_the_names_of_transformers_4(tmp_path):
    base = save_other_model(tmp_path / "base", "llama")
    AutoTokenizer.from_pretrained(base, extra_special_tokens=["<turn>"]).save_pretrained(base)
    (base / "tokenizer.model").write_text("IQ== 0\n")  # Of tiktoken, and not of SentencePiece.
    weights = AutoModelForCausalLM.from_pretrained(base)
    weights.resize_token_embeddings(weights.config.vocab_size + 1, mean_resizing=False)
    weights.save_pretrained(base)
    out = convert(Prompt("faq", torch.ones(1, 32)), tmp_path / "out", to="model", model=base)
    config = json.loads((out / "tokenizer_config.json").read_text())
    assert config["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert "extra_special_tokens" not in config
    assert "<turn>" in config["additional_special_tokens"]
    assert "<turn>" in AutoTokenizer.from_pretrained(out).all_special_tokens
    assert not (out / "tokenizer.model").exists()


def test_a_model_that_would_act_otherwise_is_refused(other_model, tmp_path, monkeypatch):
    def unscaled(embeddings, first, vectors):
        embeddings.weight[first:] = vectors

    monkeypatch.setattr(grafting, "_set_vectors", unscaled)
    with pytest.raises(InputError, match="does not act the same"):
        convert(Prompt("faq", torch.eye(32)), tmp_path, to="model", model=other_model("gemma2"))
    assert not contents(tmp_path)


def test_mistakes_are_named(tiny, faq, other_folder, tmp_path):
    foreign = trained(colour_rows(12), other_folder, "other")
    for arguments, message in (
        ({"to": "peft", "also": [faq]}, "add --to model"),
        ({"to": "model", "also": [faq]}, "both be named 'faq'"),
        ({"to": "model", "also": [foreign]}, "different backbones"),
        ({"to": "model", "also": [tmp_path / "gone.safetensors"]}, "no such prompt"),
    ):
        with pytest.raises(InputError, match=message):
            convert(faq, tmp_path / "out", model=tiny, **arguments)
    assert not contents(tmp_path)


def test_an_existing_folder_loses_nothing(tiny, tiny_folder, faq, tmp_path):
    base = shutil.copytree(tiny_folder, tmp_path / "base")
    (base / "prompts.json").write_text("[]")  # The user's own, which makes it no export.
    with pytest.raises(InputError, match="no model that convert wrote"):
        convert(faq, base, to="model", model=tiny, overwrite=True)
    assert contents(base) == contents(tiny_folder) | {"prompts.json": b"[]"}
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(InputError, match=r"holds README\.md"):
        convert(faq, tmp_path, to="model", model=tiny, overwrite=True)
    assert (tmp_path / "README.md").read_text() == "mine"

    out = convert(faq, tmp_path / "out", to="model", model=tiny)
    (out / "notes.txt").write_text("mine")
    (out / "chat_template.jinja").write_text("of an earlier export")
    before, bare = contents(out), Prompt("bare", torch.ones(2, 32))
    with pytest.raises(InputError, match="already exists"):
        convert(bare, out, to="model", model=tiny)
    with pytest.raises(InputError, match="is the prompt's backbone"):
        convert(bare, out, to="model", model=out, overwrite=True)
    assert contents(out) == before

    (out / ".promptgraft.partial/new").mkdir(parents=True)  # As a kill leaves it.
    convert(bare, out, to="model", model=tiny, overwrite=True)
    assert contents(out).keys() == before.keys() - {"chat_template.jinja"}
    assert [*entries(out)] == ["bare"]
    assert "<|soft:faq:0|>" not in AutoTokenizer.from_pretrained(out).get_vocab()


@pytest.mark.parametrize("file", ["tokenizer_config.json", "tokenizer.json", "model.safetensors"])
def test_a_disk_that_fills_at_any_file_loses_nothing(file, tiny, faq, tmp_path):
    before = contents(convert(faq, tmp_path / "out", to="model", model=tiny))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for out in (tmp_path / "out", tmp_path / "new"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before[file]) // 2, limits[1]))
        try:
            with pytest.raises(OSError, match="Nothing in it has changed"):
                convert(faq, out, to="model", model=tiny, overwrite=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path / "out") == before
    assert not (tmp_path / "new").exists()


def test_a_failure_while_files_change_places_is_undone(tiny, faq, tmp_path, monkeypatch):
    before, rename = contents(convert(faq, tmp_path, to="model", model=tiny)), Path.rename

    def failing(source, target):
        if source.match("new/config.json"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(OSError, match="No space left"):
        convert(replace(faq, name="new"), tmp_path, to="model", model=tiny, overwrite=True)
    assert contents(tmp_path) == before
