"""The Llama family's engine against `transformers`, live."""

import random
from dataclasses import replace
from functools import cache

import pytest
import torch
from middle import Counting, generated
from tiny import FAST, colour_rows, save_other_model
from torch.nn.functional import cross_entropy
from transformers import AutoConfig, AutoModelForCausalLM

from promptgraft import InputError, load_model, train
from promptgraft.backbones.llama import attention, engine, model
from promptgraft.backbones.llama.weights import convert
from promptgraft.backbones.protocol import Decoding, Query

ROPE = {"rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = ROPE | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
VARIANTS = {
    "llama-tied": ("llama", {"tie_word_embeddings": True, "rope_parameters": LLAMA3}),
    "llama-biased": ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}),
    "qwen2": ("qwen2", {"rope_parameters": ROPE | {"rope_type": "yarn"}}),
    "qwen3": ("qwen3", {"head_dim": 16, "attention_bias": True}),
    "mistral": ("mistral", {"num_key_value_heads": 1, "sliding_window": 256}),
}
UNKNOWN = {
    "type dynamic": ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
    "sliding window of 255": ("mistral", {"sliding_window": 255}),
    "sliding window of 9": (
        "qwen3",
        {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    ),
    "attention dropout": ("qwen2", {"attention_dropout": 0.1}),
    "activation is gelu": ("llama", {"hidden_act": "gelu"}),
    "granite model": ("granite", {}),
}
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MANY_STOPS = tuple(range(3, 330, 7))
DECODINGS = [
    Decoding(20),
    Decoding(8, no_repeat_ngram=1, stop_tokens=MANY_STOPS),
    Decoding(19, beams=4, no_repeat_ngram=2),
    Decoding(8, beams=2, length_penalty=2.0, stop_tokens=tuple(range(3, 200))),
    Decoding(6, beams=3, length_penalty=-0.5, no_repeat_ngram=1, stop_tokens=MANY_STOPS),
    Decoding(1, beams=3),
]

needs_int8 = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="needs AVX2")


def save(folder, kind, changes):
    save_other_model(folder, "llama")  # For its tokenizer.
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
    config = AutoConfig.for_model(kind, vocab_size=336, initializer_range=0.25, **shape | changes)
    torch.manual_seed(0)
    source = AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for name, weight in source.named_parameters():
        if "norm" in name:  # Left at 1 and 0, a norm or a bias that was forgotten would not show.
            weight.uniform_(0.5, 1.5)
        if "bias" in name:
            weight.normal_(std=0.3)
    source.lm_head.weight[[1, 201]] *= 2  # The end token and the new line, so that answers end.
    source.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """The engine and its plain twin, for a variant or a hub id."""

    @cache
    def load(name):
        if name in VARIANTS:
            name = save(tmp_path_factory.mktemp(name), *VARIANTS[name])
        return [load_model(name, device="cpu", engine=kind) for kind in ("auto", "transformers")]

    return load


@pytest.fixture(params=["looped", "padded"])
def either_tiling(request, monkeypatch):
    """Also run the tiles that GPUs use. All sizes are cut down, so that every edge is met."""
    monkeypatch.setattr(model, "_CPU_CHUNK_TOKENS", 50)
    monkeypatch.setattr(attention, "_GPU_TILE", 32)
    monkeypatch.setattr(engine, "_ROOM_STEPS", 3)
    if request.param == "padded":
        monkeypatch.setattr(engine, "make_tiles", attention.PaddedTiles)


def text(seed, length):
    return tuple(random.Random(seed).choices(range(3, 300), k=length))


def batch(backbone, mixed=True):
    """A lead, a prompt, contexts, questions and options. Mixed, it has other prompts and none."""
    table = backbone.token_embeddings().float()
    prompts = [table[10:19].clone().requires_grad_(), table[20:23].clone().requires_grad_()]
    lead, long, short = text(0, 3), text(1, 70), text(2, 9)
    inputs = [long + text(3, 5), short, long + text(4, 2), short + text(5, 4), short, text(6, 1)]
    queries = [Query(prompts[0], lead + tokens, 3) for tokens in inputs]
    if mixed:
        queries += [Query(prompts[1], lead + short), Query(prompts[1], lead, 3)]
        queries += [Query(prompts[0], short, 1), Query(table[:0], lead + short, 2)]
    options = [text(7, 4), (40, 41, 1), (40, 42, 1), (1,), text(7, 4)]
    return queries, [options[i % 3 :][: 1 + i] for i in range(len(queries))], prompts[: 1 + mixed]


def results(backbone, mixed=True):
    """Logits, loss and gradient."""
    queries, answers, prompts = batch(backbone, mixed)
    logits = backbone.answer_logits(queries, answers).cpu()
    loss = cross_entropy(logits, torch.tensor([t for g in answers for a in g for t in a]))
    return logits.detach(), loss.detach(), torch.cat(torch.autograd.grad(loss, prompts)).cpu()


def assert_same(ours, theirs):
    torch.testing.assert_close(ours[:2], theirs[:2], atol=1e-3, rtol=1e-4)
    assert (ours[2] - theirs[2]).norm() < 1e-3 * theirs[2].norm()


@pytest.mark.parametrize("mixed", [False, True], ids=["one-prompt", "mixed"])
@pytest.mark.parametrize("name", VARIANTS)
def test_logits_loss_gradient_and_activations(pair, name, mixed, either_tiling):
    fast, plain = pair(name)
    assert (fast.engine, plain.engine) == ("fast", "transformers")
    assert (fast.shares_prefix, plain.shares_prefix) == (True, False)
    expected = results(plain, mixed)
    assert_same(results(fast, mixed), expected)
    queries, answers, _ = batch(fast, mixed)
    with torch.no_grad():
        scored = fast.answer_logits(queries, answers)
    torch.testing.assert_close(scored, expected[0], atol=1e-3, rtol=1e-4)
    ours, theirs = (backbone.decoder_activations(queries) for backbone in (fast, plain))
    assert ours.shape == (len(queries), 3, 48)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("decoding", DECODINGS, ids=range(len(DECODINGS)))
@pytest.mark.parametrize("name", VARIANTS)
def test_answers(pair, name, decoding, either_tiling):
    fast, plain = pair(name)
    alike = batch(fast, mixed=False)[0]
    alike += [alike[0]._replace(tokens=text(0, 3) + text(i, 1 + i % 5)) for i in range(16)]
    for queries in (batch(fast)[0], alike[:1], alike):
        expected = generated(plain, queries, decoding)
        assert generated(fast, queries, decoding) == expected
    assert not {1, *decoding.stop_tokens} & {token for answer in expected for token in answer}
    if decoding == DECODINGS[1]:  # Or the test would not cover rows that finish early.
        assert len(set(map(len, expected))) > 2


def test_smollm2(pair):
    fast, plain = pair(SMOL)
    texts = ["Question: What is the capital of France?\nAnswer:", "Question: Who am I?\nAnswer:"]
    prompt = fast.token_embeddings()[fast.tokenizer.tokenize(["Be brief. " * 3])[0].ids]
    queries = [Query(prompt, (1, *row.ids), 1) for row in fast.tokenizer.tokenize(texts)]
    found = []
    for backbone in (fast, plain):
        leaf = prompt.clone().requires_grad_()
        logits = backbone.answer_logits(
            [q._replace(prompt=leaf) for q in queries], [[(339, 2)]] * 2
        )
        loss = cross_entropy(logits, torch.tensor([339, 2] * 2))
        found.append((logits, loss, *torch.autograd.grad(loss, leaf)))
    assert_same(*found)
    for decoding in (Decoding(5, beams=2, no_repeat_ngram=3), Decoding(9)):
        answers = generated(fast, queries, decoding)
        assert answers == generated(plain, queries, decoding)
    assert "Paris" in fast.tokenizer.decode(answers[0])
    assert fast.model.head.weight.data_ptr() == fast.token_embeddings().data_ptr()


@pytest.mark.parametrize("kind", ["llama", "mt5"])
@pytest.mark.parametrize("which", ["fast", "transformers"])
def test_a_prompt_of_tokens_acts_as_those_tokens_in_its_place(other_model, kind, which):
    backbone = other_model(kind, which)
    table, tokens, answers = backbone.token_embeddings(), text(0, 6), [[(8, 9, 1)]] * 3
    soft = [Query(table[10:13], tokens, place) for place in (0, 2, 6)]
    written = [Query(table[:0], (*tokens[:p], 10, 11, 12, *tokens[p:])) for p in (0, 2, 6)]
    torch.testing.assert_close(
        *(backbone.answer_logits(queries, answers) for queries in (soft, written)),
        atol=1e-4,
        rtol=1e-4,
    )
    assert generated(backbone, soft, Decoding(4)) == generated(backbone, written, Decoding(4))


def counting(fast):
    """A fresh engine, and the rows that pass through its first and last blocks and its head."""
    rows = {"first": [], "last": [], "head": []}

    def counted(name, linear):
        return lambda x: rows[name].append(len(x)) or linear(x)

    first, middle, last = fast.model.layers
    layers = [replace(first, up=counted("first", first.up)), middle]
    layers += [replace(last, up=counted("last", last.up))]
    head = counted("head", fast.model.head)
    return replace(fast, model=replace(fast.model, layers=layers, head=head)), rows


def test_each_node_is_computed_once_and_the_prompt_once_for_all_scoring(pair):
    fast, rows = counting(pair("qwen3")[0])
    prompt, contexts = torch.ones(20, 32), [(5,) * 30, (6,) * 40]
    queries = [Query(prompt, (2, *c, q, 9), 1) for c in contexts for q in (7, 8)]
    letters = [[(50, letter, 1) for letter in (51, 52, 53)]] * 4
    assert len(fast.answer_logits(queries, letters)) == 4 * 3 * 3
    rest = 30 + 40 + 4 * (2 + 1 + 3)
    assert rows == {"first": [21 + rest], "last": [4 * 5], "head": [4 * 5]}
    with torch.no_grad():
        fast.answer_logits(queries, letters)
        fast.answer_logits(queries, letters)
    assert rows["first"][1:] == [21, rest, rest]


def test_finished_answers_are_dropped(pair):
    fast, rows = counting(pair("qwen3")[0])
    answers = generated(fast, batch(fast)[0], Decoding(30, stop_tokens=(*MANY_STOPS, 201)))
    assert rows["head"] == [
        sum(len(answer) >= step for answer in answers) for step in range(len(rows["head"]))
    ]
    assert len(set(rows["head"])) > 2


@torch.no_grad()
def test_the_kept_prompt_never_changes_a_result(pair):
    fast = pair("qwen2")[0]
    queries, answers, (prompt,) = batch(fast, mixed=False)
    seen = []
    for _ in range(2):
        fresh = replace(fast).answer_logits(queries, answers)
        for _ in range(2):
            assert torch.equal(fast.answer_logits(queries, answers), fresh)
        seen.append(fresh)
        prompt.detach().numpy()[0] += 1  # Unseen even by torch's count of changes.
    assert not torch.allclose(*seen, atol=1e-2)


def test_a_stopped_run_resumes_bit_for_bit(pair, tmp_path):
    fast, rows = pair("llama-tied")[0], colour_rows(30)
    settings = FAST | {"steps": 8, "validate_every": 2, "prompt_length": 10}
    whole, calls = train(rows, model=fast, settings=settings), []

    def fresh_engine():
        """As in a new process. Ctrl-C comes in the sixth step of all."""
        new = replace(fast)
        real = new.answer_logits

        def answer_logits(*arguments):
            calls.append(torch.is_grad_enabled())
            if calls[-1] and sum(calls) == 6:
                raise KeyboardInterrupt
            return real(*arguments)

        new.answer_logits = answer_logits
        return new

    options = {"out": tmp_path / "p.safetensors", "settings": settings, "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        train(rows, model=fresh_engine(), **options)
    resumed = train(rows, model=fresh_engine(), **options)
    assert sum(calls) == 8 + 1
    assert torch.equal(resumed.prompt.tensor, whole.prompt.tensor)
    assert [point.loss for point in resumed.history] == [point.loss for point in whole.history]


@pytest.mark.parametrize("reason", UNKNOWN)
def test_what_the_engine_does_not_know_falls_back_and_says_why(reason, tmp_path, caplog):
    folder = save(tmp_path, *UNKNOWN[reason])
    assert load_model(folder, device="cpu").engine == "transformers"
    assert reason in caplog.text
    with pytest.raises(InputError, match=reason):
        load_model(folder, device="cpu", engine="fast")


def test_both_have_the_same_limit_on_positions(pair):
    for backbone in pair("mistral"):
        queries = [Query(torch.ones(250, 32), text(0, 4))]
        assert len(backbone.answer_logits(queries, [[(5, 6, 1)]])) == 3
        assert len(generated(backbone, queries, Decoding(3))) == 1
        with pytest.raises(InputError, match=r"has 256 positions.* needs 257"):
            backbone.answer_logits(queries, [[(5, 6, 7, 1)]])
        with pytest.raises(InputError, match=r"has 256 positions.* needs 257"):
            generated(backbone, queries, Decoding(4))


@pytest.mark.parametrize("precision", ["bf16", pytest.param("int8", marks=needs_int8)])
@pytest.mark.parametrize("name", ["llama-tied", "llama-biased", "qwen3"])
def test_lower_precisions_stay_near_fp32(pair, name, precision, either_tiling):
    fast = pair(name)[0]
    rough = load_model(fast.identity.name, device="cpu", precision=precision)
    exact, found = results(fast), results(rough)
    assert found[1].item() == pytest.approx(exact[1].item(), rel=0.03)
    assert torch.cosine_similarity(found[2].flatten(), exact[2].flatten(), dim=0) > 0.8
    ours, theirs = (generated(b, batch(b)[0], Decoding(2)) for b in (rough, fast))
    assert sum(map(tuple.__eq__, ours, theirs)) >= len(ours) / 2


def test_off_the_cpu_a_step_never_waits_and_launches_the_same_for_any_batch(pair):
    """The meta device has no values, so reading one back, as a wait for a GPU would, fails."""
    fast, meta = pair("qwen3")[0], torch.device("meta")
    weights = convert(AutoModelForCausalLM.from_pretrained(fast.identity.name), meta, "bf16")
    remote = replace(fast, model=weights, device=meta, precision="bf16")

    def launches(rows):
        prompt = torch.zeros(4, 32, device=meta, requires_grad=True)
        queries = [Query(prompt, text(row, 50 + row)) for row in range(rows)]
        with Counting() as counting:
            remote.answer_logits(queries, [[(5, 1), (6, 1)]] * rows).sum().backward()
        return counting.counts

    assert launches(3) == launches(16)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", VARIANTS)
def test_on_a_gpu(pair, name):
    plain = pair(name)[1]
    remote = load_model(plain.identity.name, device="cuda")
    for mixed in (False, True):
        expected = results(plain, mixed)
        assert_same(results(remote, mixed), expected)
        for decoding in DECODINGS:
            answers = generated(plain, batch(plain, mixed)[0], decoding)
            assert generated(remote, batch(remote, mixed)[0], decoding) == answers
    rough = results(load_model(plain.identity.name, device="cuda", precision="bf16"))
    assert rough[1].item() == pytest.approx(expected[1].item(), rel=0.03)
    assert torch.cosine_similarity(rough[2].flatten(), expected[2].flatten(), dim=0) > 0.8
