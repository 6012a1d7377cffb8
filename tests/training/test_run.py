"""The one loop, whatever it trains."""

import pytest
import torch
from tiny import FAST, choice_rows, colour_rows

from promptgraft import Prompt, load_task
from promptgraft.inference.predict import predict
from promptgraft.inference.predictor import Adapted, Predictor, prompted_by
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task, make_encoder
from promptgraft.training.adapters import Adapter, Parameter
from promptgraft.training.checkpoints import Checkpoints
from promptgraft.training.fit import Fit
from promptgraft.training.record import prompt_of
from promptgraft.training.setup import training_task
from promptgraft.training.spec import RunSpec


class Blend(Adapter):
    """Another kind of adapter than the product has: a weighted sum of sources, and a remainder."""

    def __init__(self, sources):
        self.sources = sources

    def parameters(self, training, seed, backbone):
        return [Parameter(torch.zeros(3, 32), 0.015), Parameter(torch.zeros(2), 0.15)]

    def apply(self, tensors, backbone):
        remainder, weights = tensors
        stacked = torch.stack([source.tensor for source in self.sources])
        return Adapted(backbone, remainder + (weights.softmax(0)[:, None, None] * stacked).sum(0))

    def key(self, training):
        return ["blend"]


@pytest.fixture(params=[300, None], ids=["folds", "split"])
def recipe(request):
    return RECIPES["default"].override(FAST | {"steps": 12, "few_rows": request.param})


@pytest.fixture
def blend_fit(tiny, recipe):
    table, task = (
        tiny.token_embeddings(),
        training_task(load_task(colour_rows(30)), None, False, recipe),
    )
    adapter = Blend([Prompt("a", table[5:8]), Prompt("b", table[9:12])])
    spec = RunSpec(
        adapter, encode_task(task, tiny.tokenizer, recipe), recipe.training, recipe.decoding, 0
    )
    return lambda: Fit([spec], tiny, recipe.execution)


def test_a_new_kind_of_adapter_is_one_class(tiny, recipe, blend_fit):
    fitted = blend_fit().finish()
    prompt = prompt_of(fitted, tiny, recipe, [])
    assert all(tensor.abs().min() > 0 for tensor in fitted.kept.tensors)
    assert prompt.tensor.equal(fitted.spec.adapter.apply(fitted.kept.tensors, tiny).prompt)
    assert [ancestor.name for ancestor in prompt.provenance.lineage] == ["a", "b"]
    assert fitted.history[-1].loss < fitted.history[0].loss


def test_a_fit_goes_on_from_any_checkpoint_to_the_same_end(blend_fit):
    saved, straight = [], blend_fit()
    Checkpoints(None, saved.append, 0).follow(straight)
    expected = straight.finish()
    assert len(saved) > 12
    for checkpoint in saved[1::4]:
        Checkpoints(checkpoint, lambda _: None, 1e9).follow(resumed := blend_fit())
        found = resumed.finish()
        assert all(map(torch.equal, found.kept.tensors, expected.kept.tensors))
        assert found.answers == expected.answers
        assert [p.train_loss for p in found.history] == [p.train_loss for p in expected.history]


@pytest.mark.parametrize("kind", ["t5", "llama"])
def test_one_batch_mixes_predictors_and_changes_no_answer(tiny, other_model, kind, monkeypatch):
    model, recipe = tiny if kind == "t5" else other_model(kind), RECIPES["default"]
    table, requests, mixed = model.token_embeddings(), [], []
    for number, template in enumerate(("paper", "lettered", "completion")):
        encoder = make_encoder(model.tokenizer, template, recipe)
        predictor = Predictor(prompted_by(table[5 : 5 + 2 * number]), encoder, recipe.decoding, 5)
        rows = [*load_task(colour_rows(3)).unsplit, *load_task(choice_rows(3)).unsplit]
        requests += [(predictor, row.asked) for row in rows]
    alone = [predict([request], model)[0] for request in requests]

    def counting(real):
        def counted(self, queries, *rest):
            mixed.append(len({len(query.prompt) for query in queries}))
            return real(self, queries, *rest)

        return counted

    for name in ("write", "answer_logits"):
        monkeypatch.setattr(type(model), name, counting(getattr(type(model), name)))
    together = predict(requests, model)
    assert mixed == [3, 3]
    assert [one.answer for one in together] == [one.answer for one in alone]
    assert [one.confidence for one in together] == pytest.approx(
        [one.confidence for one in alone], rel=1e-3
    )
