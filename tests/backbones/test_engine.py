"""The fast engine against `transformers`, live."""

import random
from functools import cache
from itertools import islice

import numpy as np
import pytest
import torch
from middle import Counting, generated, token_losses
from tiny import save_tiny_model
from transformers import AutoModelForSeq2SeqLM

from promptgraft import InputError, load_model
from promptgraft.backbones.fast import ops, packing
from promptgraft.backbones.fast.linear import FloatLinear, Int8Linear, OneDnnLinear, products
from promptgraft.backbones.protocol import Decoding, Query
from promptgraft.backbones.t5 import engine, feed_forward, model
from promptgraft.backbones.t5.weights import convert

VARIANTS = {
    "relu-tied": {},
    "relu-untied": {"tie_word_embeddings": False, "num_decoder_layers": 1},
    "gated-tied": {"feed_forward_proj": "gated-silu", "relative_attention_max_distance": 40},
    "gated-untied": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
}
REAL = ["google-t5/t5-small", "google/flan-t5-small"]
DECODINGS = [
    Decoding(8),
    Decoding(8, no_repeat_ngram=2),
    Decoding(19, beams=4, no_repeat_ngram=3),
    Decoding(6, beams=2, length_penalty=2.0),
    Decoding(6, beams=3, length_penalty=-0.5, no_repeat_ngram=1),
    Decoding(1, beams=3),
]
TEXTS = [
    "question: Who rang? context: Late at night the baker rang the bell, and then the miller.",
    "question: what is the capital of france?",
    "question: what is the capital of sweden?",
    "question: Which? choice: <extra_id_0> a red door <extra_id_0> a pen context: Ben has a pen.",
    "question: Why? context: " + "Anna has a green hat, for the roof lets the rain in. " * 12,
]
ANSWERS = ["the baker", "Paris", "Stockholm", "a pen", "the roof lets the rain in " * 4]

needs_int8 = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="needs AVX2")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """The engine and the reference, for a variant or a hub id."""

    @cache
    def load(name):
        if name in VARIANTS:
            name = save_tiny_model(tmp_path_factory.mktemp(name), **VARIANTS[name])
        return [load_model(name, device="cpu", engine=kind) for kind in ("auto", "transformers")]

    return load


@pytest.fixture(params=["runs", "padded"])
def either_packing(request, monkeypatch):
    """Also run the packing that GPUs use."""
    if request.param == "padded":
        monkeypatch.setattr(
            model, "make_packing", lambda lengths, _, at: packing.Padded(lengths, at)
        )


def batch(backbone):
    """Two prompts of unequal length and none, mixed, and one or two answers for each input."""
    table = backbone.token_embeddings().float()
    prompts = [
        table[10:16].clone().requires_grad_(),
        table[20:23].clone().requires_grad_(),
        table[:0],
    ]
    inputs, answers = (
        [(*text.ids, 1) for text in backbone.tokenizer.tokenize(texts)]
        for texts in (TEXTS, ANSWERS)
    )
    queries = [Query(prompts[p], tokens) for p, tokens in zip([0, 1, 1, 2, 0], inputs, strict=True)]
    return queries, [[answer, answers[0]][: 1 + i % 2] for i, answer in enumerate(answers)]


def losses_and_gradient(backbone, dropout=False):
    queries, answers = batch(backbone)
    losses = token_losses(backbone, queries, answers, 0 if dropout else None)
    gradients = torch.autograd.grad(losses.mean(), [queries[0].prompt, queries[1].prompt])
    return losses.detach(), torch.cat(gradients).flatten()


def assert_same(ours, theirs):
    torch.testing.assert_close(ours[0], theirs[0], atol=2e-4, rtol=1e-4)
    assert (ours[1] - theirs[1]).norm() < 1e-3 * theirs[1].norm()


@pytest.mark.parametrize("name", [*VARIANTS, *REAL])
def test_loss_and_gradient(pair, name, either_packing):
    fast, reference = pair(name)
    assert (fast.engine, reference.engine) == ("fast", "transformers")
    assert_same(losses_and_gradient(fast), losses_and_gradient(reference))


@pytest.mark.parametrize("name", [*VARIANTS, *REAL])
def test_decoder_activations(pair, name, either_packing):
    ours, theirs = (backbone.decoder_activations(batch(backbone)[0]) for backbone in pair(name))
    assert ours.shape[0] == len(TEXTS)
    torch.testing.assert_close(ours, theirs, atol=1e-4 * float(theirs.abs().max()), rtol=0)


@pytest.mark.parametrize("share", [0, 1], ids=["dense", "sparse"])
def test_both_feed_forward_paths_in_small_chunks(pair, monkeypatch, share):
    monkeypatch.setattr(feed_forward, "_MAX_SPARSE_SHARE", share)
    monkeypatch.setattr(feed_forward, "_CHUNK_TOKENS", 50)
    monkeypatch.setattr(engine, "_CPU_ENCODER_TOKENS", 200)
    assert_same(*map(losses_and_gradient, pair("relu-tied")))


@pytest.mark.parametrize("decoding", DECODINGS, ids=str)
@pytest.mark.parametrize("name", VARIANTS)
def test_decoding_on_tiny_models(pair, name, decoding, either_packing):
    fast, reference = pair(name)
    draw, generator = random.Random(0), torch.Generator().manual_seed(0)
    queries = [
        Query(
            torch.randn(draw.randrange(4), 32, generator=generator),
            tuple(draw.choices(range(3, 90), k=draw.randrange(1, 6))),
        )
        for _ in range(40)
    ]
    expected = generated(reference, queries, decoding)
    assert generated(fast, queries, decoding) == expected
    if decoding.max_new_tokens == 19:  # Or the test would not cover rows that finish early.
        assert len(set(map(len, expected))) > 2


@pytest.mark.parametrize("decoding", [DECODINGS[0], DECODINGS[2]], ids=["greedy", "beam"])
@pytest.mark.parametrize("name", REAL)
def test_decoding_on_real_models(pair, name, decoding):
    fast, reference = pair(name)
    queries, _ = batch(fast)
    assert generated(fast, queries, decoding) == generated(reference, queries, decoding)


@pytest.mark.parametrize("name", ["relu-tied", "gated-untied"])
def test_dropout_acts_at_the_same_places(pair, name, monkeypatch):
    """With nothing dropped, each place still scales by 1 / 0.9, so a missing one would show."""
    fast, reference = pair(name)
    plain = load_model(reference.identity.name, device="cpu", engine="transformers")
    for stack in (plain.model.encoder, plain.model.decoder):
        stack.config._attn_implementation = "eager"
    monkeypatch.setattr(feed_forward, "_MAX_SPARSE_SHARE", 1)
    monkeypatch.setattr(
        ops.Dropout, "places", lambda _, x, __: torch.zeros_like(x, dtype=torch.bool)
    )
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda x, p, *_, **__: x / (1 - p))
    ours = losses_and_gradient(fast, dropout=True)
    assert_same(ours, losses_and_gradient(plain, dropout=True))
    assert not torch.allclose(ours[0], losses_and_gradient(fast)[0], atol=1e-2)


def test_dropout_drops_a_tenth_independently():
    drop = ops.Dropout(0.1, torch.from_numpy(ops.odd_keys(np.random.default_rng(1), 100_001)))
    at_places = islice(drop.by_head(3).at_each_place(), 8)
    dropped = torch.cat([one(torch.ones(100_001, 3, 8)).flatten(1) == 0 for one in at_places], 1)
    both = dropped.float().T @ dropped.float() / len(dropped)  # Of any columns, heads and places.
    expected = 0.01 + 0.09 * torch.eye(len(both))
    torch.testing.assert_close(both, expected, atol=0.0015, rtol=0.03)


@pytest.mark.parametrize("name", ["relu-tied", "gated-untied"])
def test_a_rows_dropout_is_the_same_in_any_batch(pair, name, either_packing, monkeypatch):
    fast = pair(name)[0]
    queries, answers = batch(fast)
    alone = [token_losses(fast, [q], [a], 7) for q, a in zip(queries, answers, strict=True)]
    monkeypatch.setattr(feed_forward, "_MAX_SPARSE_SHARE", 1)
    monkeypatch.setattr(feed_forward, "_CHUNK_TOKENS", 50)
    monkeypatch.setattr(engine, "_CPU_ENCODER_TOKENS", 200)
    together = token_losses(fast, queries, answers, 7)
    torch.testing.assert_close(together, torch.cat(alone), atol=2e-4, rtol=1e-4)
    assert not torch.allclose(together, token_losses(fast, queries, answers, 8), atol=1e-2)


@pytest.mark.parametrize("dropout", [None, 0], ids=["plain", "dropout"])
def test_off_the_cpu_a_step_never_waits_and_launches_the_same_for_any_batch(pair, dropout):
    """The meta device has no values, so reading one back, as a wait for a GPU would, fails."""
    fast, meta = pair("relu-tied")[0], torch.device("meta")
    weights = convert(AutoModelForSeq2SeqLM.from_pretrained(fast.identity.name), meta, "bf16")
    remote = engine.T5Engine(weights, fast.tokenizer, fast.identity, "", meta, "bf16")

    def launches(rows):
        prompt = torch.zeros(4, 32, device=meta, requires_grad=True)
        queries = [Query(prompt, (5,) * (3 + row)) for row in range(rows)]
        answers = [[(5,) * (1 + row)] for row in range(rows)]
        with Counting() as counting:
            token_losses(remote, queries, answers, dropout).sum().backward()
        return counting.counts

    launches(3)  # Builds the position bias.
    assert launches(3) == launches(16)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", VARIANTS)
def test_on_a_gpu(pair, name):
    reference = pair(name)[1]
    remote = load_model(reference.identity.name, device="cuda")
    assert_same(
        [part.cpu() for part in losses_and_gradient(remote)], losses_and_gradient(reference)
    )
    for decoding in DECODINGS:
        expected = generated(reference, batch(reference)[0], decoding)
        assert generated(remote, batch(remote)[0], decoding) == expected


@needs_int8
@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")
@pytest.mark.parametrize("tokens", [1, 5, 200])
@pytest.mark.parametrize("transposed", [False, True])
def test_onednn_products_equal_the_plain_ones(tokens, transposed):
    torch.manual_seed(0)
    weight = torch.randn(24, 40).T if transposed else torch.randn(40, 24)
    x, grad, found = torch.randn(24, tokens).T.requires_grad_(), torch.randn(40, tokens).T, []
    for kind in (OneDnnLinear, FloatLinear):
        y = kind(weight, None, torch.device("cpu"), torch.float32)(x)
        found.append((y, *torch.autograd.grad(y, x, grad)))
    torch.testing.assert_close(*found)


@pytest.mark.skipif(not OneDnnLinear.usable(torch.device("cpu"), torch.float32), reason="AVX-512")
def test_the_products_of_decoding_equal_the_plain_ones():
    torch.manual_seed(0)
    left, right = torch.randn(3, 50, 256), torch.randn(3, 256, 200) / 16
    for stored in (right, right.mT.contiguous().mT):
        torch.testing.assert_close(products(left, stored), left @ right)
        linear = OneDnnLinear(stored[0].T, None, torch.device("cpu"), torch.float32)
        with torch.no_grad():
            torch.testing.assert_close(linear(left[0]), left[0] @ right[0])
        assert "_packed" in vars(linear)


def test_an_int8_product_is_close_in_both_directions_and_token_by_token():
    torch.manual_seed(0)
    weight, norm = torch.randn(96, 64), torch.rand(64) - 0.3
    x = (torch.randn(10, 64) * torch.logspace(-6, 6, 10)[:, None]).requires_grad_()
    grad = torch.randn(10, 96)
    linear = Int8Linear(weight, norm)
    exact, rough = (x * norm) @ weight.T, linear(x)
    gradients = [torch.autograd.grad(y, x, grad)[0] for y in (exact, rough)]
    for expected, got in ((exact, rough), gradients):
        assert ((got - expected).norm(dim=1) / expected.norm(dim=1)).max() < 0.03
    assert torch.equal(linear(x[3:4]), rough[3:4])


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        *((name, "bf16") for name in ("relu-tied", "gated-untied")),
        *(pytest.param(name, "int8", marks=needs_int8) for name in REAL),
    ],
)
def test_lower_precisions_stay_near_fp32(pair, name, precision):
    fast = pair(name)[0]
    exact = losses_and_gradient(fast)
    backbone = load_model(fast.identity.name, device="cpu", precision=precision)
    rough = losses_and_gradient(backbone)
    assert rough[0].mean().item() == pytest.approx(exact[0].mean().item(), rel=0.1)
    assert torch.cosine_similarity(rough[1], exact[1], dim=0) > 0.7
    ours, theirs = (generated(b, batch(b)[0], Decoding(2, beams=2)) for b in (backbone, fast))
    assert sum(map(tuple.__eq__, ours, theirs)) > len(ours) / 2


@needs_int8
def test_int8_needs_the_fast_engine(tiny_folder):
    with pytest.raises(InputError, match="Only the fast engine"):
        load_model(tiny_folder, device="cpu", precision="int8", engine="transformers")
