"""Dropout draws from the run's own seed, so runs in threads do not disturb each other."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from tiny import FAST, colour_rows
from torch.nn.functional import scaled_dot_product_attention

from promptgraft import load_model, train
from promptgraft.backbones.protocol import Query
from promptgraft.backbones.seeded_draws import SeededDraws

MODELS = [("mt5", "fast"), ("mt5", "transformers"), ("gpt2", "auto"), ("bart", "auto")]


@pytest.mark.parametrize(("kind", "engine"), MODELS)
def test_runs_in_threads_on_one_model_equal_their_solo_runs(other_model, kind, engine):
    model = other_model(kind, engine)

    def run(seed, dropout=True):
        settings = FAST | {"dropout": dropout, "validate_every": 2, "keep_start": False}
        return train(colour_rows(20), model=model, seed=seed, settings=settings).prompt.tensor

    state = torch.get_rng_state()
    alone = [run(0), run(1)]
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.equal(alone[0], run(0, dropout=False))
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(run, seed) for seed in (0, 1)]
        while not all(future.done() for future in runs):
            torch.rand(3)
            time.sleep(0.001)
    for future, expected in zip(runs, alone, strict=True):
        assert torch.equal(future.result(), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": True},
        {"attn_mask": torch.tensor([[True, False, True, True, False]]), "scale": 1.0},
        {"attn_mask": torch.arange(25.0).view(5, 5).sin()},
    ],
    ids=["causal", "mask", "bias"],
)
def test_attention_drops_what_torchs_own_would(options):
    torch.manual_seed(0)
    q, (k, v) = torch.randn(2, 4, 5, 8), torch.randn(2, 2, 2, 5, 8)
    options = options | {"dropout_p": 0.3, "enable_gqa": True}
    torch.manual_seed(1)
    expected = scaled_dot_product_attention(q, k, v, **options)
    with SeededDraws(torch.Generator().manual_seed(1)):
        found = scaled_dot_product_attention(q, k, v, **options)
    torch.testing.assert_close(found, expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize(("kind", "engine"), MODELS)
def test_on_a_gpu_the_seed_alone_decides(other_model, kind, engine):
    model = load_model(other_model(kind, engine).identity.name, device="cuda", engine=engine)
    queries = [Query(torch.ones(2, 32, device="cuda"), (5, 6, 7)[:n]) for n in (2, 3)]

    def logits(seed):
        return model.answer_logits([q._replace(dropout=seed) for q in queries], [[(8, 9, 1)]] * 2)

    state = torch.cuda.get_rng_state()
    torch.testing.assert_close(logits(0), logits(0))
    assert not torch.allclose(logits(0), logits(1), atol=1e-3)
    assert torch.equal(torch.cuda.get_rng_state(), state)
