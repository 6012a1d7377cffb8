"""The reference backbone against PEFT, and what every backbone promises."""

import shutil
from dataclasses import replace

import peft
import pytest
import torch
from middle import accumulate_gradient, generated, token_losses
from tiny import colour_rows
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSeq2SeqLM, BertConfig

from promptgraft import InputError, load_model, load_task
from promptgraft.backbones.protocol import Decoding, Query
from promptgraft.evaluation.held_out import score_answers
from promptgraft.inference.predictor import Predictor, prompted_by
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import make_encoder


def uneven_rows(backbone):
    rows = [
        {**row, "context": row["context"] * (i + 1), "answer": "red door " * (i % 3) + "hat"}
        for i, row in enumerate(colour_rows(5))
    ]
    return make_encoder(backbone.tokenizer, None, RECIPES["default"]).encode(
        load_task(rows).unsplit
    )


def random_prompt(backbone, length):
    generator = torch.Generator().manual_seed(length)
    return torch.randn(length, backbone.identity.width, generator=generator)


def loss_and_gradient(backbone, tensor, rows, micro_batch_size=None):
    prompt = tensor.clone().requires_grad_()
    return accumulate_gradient(backbone, prompt, rows, micro_batch_size, None), prompt.grad


def assert_same_gradient(ours, theirs):
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


@pytest.fixture(params=["tiny", "t5_small"])
def backbone(request):
    name = request.getfixturevalue(request.param).identity.name
    return load_model(name, device="cpu", engine="transformers")


def test_loss_and_gradient_equal_pefts(backbone):
    rows, tensor = uneven_rows(backbone), random_prompt(backbone, 7)
    config = peft.PromptTuningConfig(
        task_type="SEQ_2_SEQ_LM", num_virtual_tokens=7, num_transformer_submodules=1
    )
    base = AutoModelForSeq2SeqLM.from_pretrained(backbone.identity.name)
    peer = peft.get_peft_model(base, config).eval()
    weight = peer.prompt_encoder["default"].embedding.weight
    weight.data.copy_(tensor)
    inputs = pad_sequence([torch.tensor(row.input) for row in rows], batch_first=True)
    labels = pad_sequence([torch.tensor(row.target) for row in rows], True, padding_value=-100)
    expected = peer(input_ids=inputs, attention_mask=(inputs != 0).long(), labels=labels).loss
    expected.backward()

    loss, gradient = loss_and_gradient(backbone, tensor, rows)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradient(gradient, weight.grad)


@pytest.mark.parametrize("micro_batch_size", [1, 2])
def test_accumulation_gives_the_gradient_of_one_batch(tiny, micro_batch_size):
    rows, tensor = uneven_rows(tiny), random_prompt(tiny, 3)
    whole_loss, whole = loss_and_gradient(tiny, tensor, rows)
    loss, parts = loss_and_gradient(tiny, tensor, rows, micro_batch_size)
    assert loss.item() == pytest.approx(whole_loss.item(), rel=1e-5)
    assert_same_gradient(parts, whole)


def test_a_batch_of_mixed_prompts_equals_separate_runs(backbone):
    rows = uneven_rows(backbone)
    queries = [Query(random_prompt(backbone, 2 * i), row.input) for i, row in enumerate(rows)]
    answers = [[row.target, rows[0].target][: 1 + i % 2] for i, row in enumerate(rows)]
    alone = [backbone.answer_logits([q], [a]) for q, a in zip(queries, answers, strict=True)]
    together = backbone.answer_logits(queries, answers)
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-3, rtol=1e-4)
    for decoding in (Decoding(5), Decoding(5, beams=3, no_repeat_ngram=2)):
        separate = [generated(backbone, [query], decoding)[0] for query in queries]
        assert generated(backbone, queries, decoding) == separate


def test_ranking_picks_the_likeliest_option(tiny):
    rows, prompt = uneven_rows(tiny), random_prompt(tiny, 3)
    recipe = RECIPES["default"].override({"rank_by": "total"})
    encoder = make_encoder(tiny.tokenizer, "question: {question} context: {context}", recipe)
    options = [["red", "blue", "hat", "door", "cup", "pen", "a car"][i:] for i in range(5)]

    def loss(row, option):
        return token_losses(
            tiny, [Query(prompt, row.input)], [encoder.answer_tokens([option])]
        ).sum()

    plain = [min(some, key=lambda o: loss(row, o)) for row, some in zip(rows, options, strict=True)]
    examples = [replace(r.example, choices=tuple(o)) for r, o in zip(rows, options, strict=True)]
    predictor = Predictor(prompted_by(prompt), encoder, RECIPES["default"].decoding, 32)
    found = score_answers([(predictor, example) for example in examples], tiny)
    assert [one.prediction for one in found] == plain


def test_a_models_own_generation_settings_are_ignored(tiny, tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "copy")
    (folder / "generation_config.json").write_text('{"do_sample": true, "repetition_penalty": 9.0}')
    queries = [Query(random_prompt(tiny, 2), row.input) for row in uneven_rows(tiny)]
    copy = load_model(folder, device="cpu", engine="transformers")
    assert generated(copy, queries, Decoding(6)) == generated(tiny, queries, Decoding(6))


def test_bf16_is_close_to_fp32_and_is_the_same_model(tiny, tiny_folder):
    half = load_model(tiny_folder, device="cpu", precision="bf16")
    rows, tensor = uneven_rows(tiny), random_prompt(tiny, 3)
    loss, gradient = loss_and_gradient(half, tensor, rows)
    exact_loss, exact = loss_and_gradient(tiny, tensor, rows)
    assert loss.item() == pytest.approx(exact_loss.item(), rel=0.02)
    assert torch.cosine_similarity(gradient.flatten(), exact.flatten(), dim=0) > 0.95
    assert half.identity == tiny.identity


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "fp16"}, "overflow in fp16.*bf16"),
        ({"precision": "fp8"}, "Unknown precision"),
        ({"device": "cuda:99"}, "no device"),
        ({"engine": "transformer"}, "Did you mean 'transformers'"),
    ],
)
def test_bad_model_options(tiny_folder, options, message):
    with pytest.raises(InputError, match=message):
        load_model(tiny_folder, **options)


@pytest.mark.parametrize(
    ("lost", "message"), [("model.*", "Cannot load the model"), ("tokenizer*", "no tokenizer")]
)
def test_an_incomplete_model_folder_is_refused(tiny_folder, tmp_path, lost, message):
    folder = shutil.copytree(tiny_folder, tmp_path / "copy", ignore=shutil.ignore_patterns(lost))
    with pytest.raises(InputError, match=message):
        load_model(folder)


def test_another_family_is_refused_by_name(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "copy")
    BertConfig().save_pretrained(folder)
    with pytest.raises(InputError, match="a bert model"):
        load_model(folder)
