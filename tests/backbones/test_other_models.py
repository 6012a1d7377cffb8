"""Decoder-only models, and encoder-decoder models other than T5."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from middle import accumulate_gradient, generated, token_losses
from tiny import FAST, choice_rows, colour_rows, write_rows
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    BertConfig,
    GPT2LMHeadModel,
    WhisperConfig,
)

from promptgraft import (
    InputError,
    Prompt,
    ask,
    check,
    convert,
    load_model,
    load_task,
    run_study,
    train,
)
from promptgraft.backbones.fitness import class_name
from promptgraft.backbones.protocol import Decoding, Query
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import make_encoder

CAUSAL = ["gpt2", "llama", "gemma2", "bloom"]
NEWER = ["gemma3", "gemma4", "gemma4_text", "mistral3", "gpt_oss"]
REAL = {"distilbert/distilgpt2": 6, "HuggingFaceTB/SmolLM2-135M-Instruct": 30}  # Their layers.


def uneven_rows(backbone, **settings):
    rows = [
        {**row, "context": row["context"] * (i + 1), "answer": "red door " * (i % 3) + "hat"}
        for i, row in enumerate(colour_rows(4))
    ]
    encoder = make_encoder(backbone.tokenizer, None, RECIPES["default"].override(settings))
    return encoder.encode(load_task(rows).unsplit)


@pytest.mark.parametrize("kind", [*CAUSAL, *REAL])
def test_the_loss_covers_only_the_answer_and_equals_pefts(other_model, kind):
    backbone = other_model(kind)
    rows, tensor = uneven_rows(backbone, prompt_place="first"), backbone.token_embeddings()[40:45]
    base = AutoModelForCausalLM.from_pretrained(backbone.identity.name, dtype=torch.float32)
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=5)
    peer = peft.get_peft_model(base, config).eval()
    weight = peer.prompt_encoder["default"].embedding.weight
    weight.data.copy_(tensor)
    expected = sum(
        len(row.target)
        * peer(
            input_ids=torch.tensor([row.input + row.target]),
            labels=torch.tensor([(-100,) * len(row.input) + row.target]),
        ).loss
        for row in rows
    ) / sum(len(row.target) for row in rows)
    expected.backward()

    prompt = tensor.clone().requires_grad_()
    loss = accumulate_gradient(backbone, prompt, rows, None, None)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    assert (prompt.grad - weight.grad).norm() < 1e-3 * weight.grad.norm()


def test_barts_loss_is_its_own_on_the_answers_tokens(other_model):
    backbone = other_model("bart")
    (row, *_), peer = (
        uneven_rows(backbone),
        AutoModelForSeq2SeqLM.from_pretrained(backbone.identity.name),
    )
    assert (row.input[0], row.input[-1], backbone.engine) == (2, 1, "transformers")
    logits = peer(
        input_ids=torch.tensor([row.input]), labels=torch.tensor([(2, *row.target)])
    ).logits
    ours = backbone.answer_logits([Query(torch.zeros(0, 32), row.input)], [[row.target]])
    torch.testing.assert_close(ours, logits[0, 1:], atol=1e-4, rtol=1e-4)


def test_mt5_runs_on_the_fast_engine(other_model):
    fast, plain = other_model("mt5"), other_model("mt5", "transformers")
    rows = uneven_rows(fast)
    queries, answers = [Query(torch.ones(2, 32), r.input) for r in rows], [[r.target] for r in rows]
    assert fast.engine == "fast"
    torch.testing.assert_close(
        *(token_losses(b, queries, answers) for b in (fast, plain)), atol=1e-3, rtol=1e-4
    )


@pytest.mark.parametrize("kind", [*CAUSAL, *NEWER, "bart", *REAL])
def test_no_result_depends_on_padding_or_neighbours(other_model, kind):
    backbone = other_model(kind)
    rows, table = uneven_rows(backbone), backbone.token_embeddings()
    queries = [
        Query(table[50 : 50 + n], row.input) for n, row in zip((7, 0, 2, 1), rows, strict=True)
    ]
    answers = [[row.target, rows[0].target] for row in rows]
    alone = [token_losses(backbone, [q], [a]) for q, a in zip(queries, answers, strict=True)]
    together = token_losses(backbone, queries, answers)
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-3, rtol=1e-4)
    for decoding in (Decoding(5), Decoding(5, beams=3, no_repeat_ngram=3)):
        expected = [generated(backbone, [query], decoding)[0] for query in queries]
        assert generated(backbone, queries, decoding) == expected
        assert len(set(expected)) > 1 or "gemma" in kind  # Untrained, it repeats the cue's end.
    activations = backbone.decoder_activations(queries)
    if kind in ("gemma4", "gemma4_text", "gpt_oss"):  # A layer has no one block of neurons.
        assert activations.shape == (4, 0, 0)
        return
    assert activations.shape[:2] == (4, REAL.get(kind, 2))
    assert not torch.allclose(activations[0], activations[1])


def test_the_input_text_has_a_cue_and_keeps_it_when_the_context_is_cut(other_model):
    backbone = other_model("llama")
    (first, *_) = check(choice_rows(12), model=backbone).preview
    options = " ".join(f"\n- {choice}" for choice in first.choices)
    assert (
        first.input
        == f"<s>Context: {first.context}\nQuestion: {first.question}\nChoices:{options}\nAnswer:"
    )
    assert first.target == f"{first.answers[0]}</s>"
    row = uneven_rows(backbone, max_input_tokens=50)[-1]
    assert len(row.input) == 50
    text = backbone.tokenizer.decode(row.input + row.target, special=True)
    assert text.endswith(f"\nQuestion: {row.example.question}\nAnswer: hat</s>")


def test_a_new_line_ends_the_bare_models_answer(other_model):
    answer = ask(
        "What is the capital of France?",
        context="Paris is the capital of France.",
        model=other_model("distilbert/distilgpt2"),
    )
    assert "Paris" in answer
    assert "\n" not in answer


@pytest.mark.parametrize("kind", ["gpt2", "bart"])
def test_a_whole_study(other_model, kind, colours, tmp_path):
    write_rows(tmp_path / "choice.jsonl", choice_rows(40))
    (tmp_path / "study.toml").write_text('tasks = ["colours.jsonl", "choice.jsonl"]')
    study = run_study(
        tmp_path / "study.toml",
        tmp_path / "out",
        model=other_model(kind),
        settings=FAST | {"choose_layout": False, "prompt_place": "first"},
    )
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (study.missing, len(summary["similarity"])) == (0, 5)
    history = next(score.history for score in study.scores if score.kind == "vanilla")
    assert history[-1].loss < history[0].loss


@pytest.mark.parametrize("kind", NEWER)
def test_a_prompt_acts_as_a_token_with_its_vector_does(other_model, kind):
    """The padding token, whose row in any other table the prompt's vectors get too."""
    backbone, (row, *_) = other_model(kind), uneven_rows(other_model(kind))
    peer = getattr(transformers, class_name(backbone)).from_pretrained(backbone.identity.name)
    peer.get_output_embeddings().weight = torch.nn.Parameter(peer.lm_head.weight.clone())
    table = peer.get_input_embeddings()
    table.weight.data[0] = table.weight.data[40:45].sum(0)
    prompt = table(torch.tensor([0, 0])).detach().requires_grad_()
    query, ids = Query(prompt, row.input, 1), (row.input[0], 0, 0, *row.input[1:])
    seen = []
    with table.register_forward_hook(lambda *call: seen.append(call[2])):
        expected = peer(torch.tensor([ids + row.target[:-1]])).logits[0, len(ids) - 1 :]
    found = backbone.answer_logits([query], [[row.target]])
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    (ours,), (theirs,) = map(
        torch.autograd.grad, (found[:, 7].sum(), expected[:, 7].sum()), (prompt, seen[0])
    )
    torch.testing.assert_close(ours, theirs[0, 1:3], atol=1e-4, rtol=1e-3)
    for beams in (1, 3):
        written = peer.generate(
            torch.tensor([ids]),
            attention_mask=torch.ones(1, len(ids), dtype=torch.long),
            **{"max_new_tokens": 4, "num_beams": beams},
            eos_token_id=backbone.tokenizer.stop_tokens,
        )
        (answer,) = backbone.write([query], Decoding(4, beams))
        assert answer.tokens == tuple(written[0, len(ids) :].tolist())


@pytest.mark.parametrize("kind", NEWER)
def test_newer_models_train(other_model, kind):
    history = train(colour_rows(20), model=other_model(kind), settings=FAST).history
    assert history[-1].step == FAST["steps"]
    assert history[-1].loss != history[0].loss


def test_the_lora_rival_on_a_model_that_also_reads_images(other_model, colours, tmp_path):
    (tmp_path / "study.toml").write_text('tasks = ["colours.jsonl"]\nbaselines = ["lora"]')
    study = run_study(
        tmp_path / "study.toml", tmp_path / "out", model=other_model("gemma3"), settings=FAST
    )
    assert (study.missing, "lora" in {score.kind for score in study.scores}) == (0, True)


def test_positions_are_those_of_the_text_model(other_model, tmp_path):
    folder = shutil.copytree(other_model("mistral3").identity.name, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["max_position_embeddings"] = 256
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="has 256 positions"):
        train(colour_rows(20), model=folder, settings=FAST | {"prompt_length": 250})


def test_no_adapter_is_exported_that_peft_cannot_run(other_model, tmp_path):
    model = other_model("gemma4")
    with pytest.raises(InputError, match=r"does not accept embeddings.*--to model"):
        convert(Prompt("faq", torch.ones(2, 32)), tmp_path / "out", to="peft", model=model)
    assert not (tmp_path / "out").exists()


def _fails_in_training(model, *given, real=GPT2LMHeadModel.forward, **named):
    assert not model.training, "It needs token types"
    return real(model, *given, **named)


def _reads_its_table(model, input_ids, real=GPT2LMHeadModel.forward, **named):
    return real(model, inputs_embeds=model.transformer.wte.weight[input_ids], **named)


@pytest.mark.parametrize(
    ("method", "flaw", "reason"),
    [
        ("forward", _fails_in_training, r"fails to learn \(AssertionError: It needs token types"),
        ("forward", _reads_its_table, "fails to learn"),
        ("generate", lambda *_, **__: 1 / 0, r"fails to write \(ZeroDivisionError"),
    ],
)
def test_what_would_crash_a_training_is_refused_at_load(
    other_model, monkeypatch, method, flaw, reason
):
    folder = other_model("gpt2").identity.name
    monkeypatch.setattr(GPT2LMHeadModel, method, flaw)
    with pytest.raises(InputError, match=f"gpt2 model, which cannot take.*{reason}"):
        load_model(folder)


def test_models_that_cannot_take_a_prompt_are_refused_by_name(other_model, tmp_path):
    for config in (BertConfig(), WhisperConfig()):
        config.save_pretrained(tmp_path)
        with pytest.raises(InputError, match=f"is a {config.model_type} model, which cannot take"):
            load_model(tmp_path)
    with pytest.raises(InputError, match=r"pegasus model.*treats given embeddings otherwise"):
        other_model("pegasus")
    with pytest.raises(InputError, match=r"rwkv model.*rest of their batch"):
        other_model("rwkv")


def test_limits_of_a_decoder_only_model(other_model):
    backbone = other_model("gpt2")
    with pytest.raises(InputError, match="has 256 positions"):
        train(colour_rows(20), model=backbone, settings=FAST | {"prompt_length": 250})
    with pytest.raises(InputError, match=r"The fast engine cannot run .*gpt2 model"):
        load_model(backbone.identity.name, engine="fast")
