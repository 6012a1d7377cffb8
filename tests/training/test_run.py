"""A run, whatever it trains."""

from dataclasses import dataclass

import pytest
import torch
from promptgraft.training.run import Run
from tiny import FAST, colour_rows

from promptgraft import Prompt, load_task
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task
from promptgraft.training.adapters import Parameter
from promptgraft.training.checkpoints import Checkpoints, file_checkpoints
from promptgraft.training.spec import RunSpec

RECIPE = RECIPES["default"].override(FAST | {"steps": 12})


@dataclass
class Blend:
    """Another kind of start than the product has: a weighted sum of sources, and a remainder."""

    sources: list[Prompt]
    writing = None

    def weights(self, tensors):
        return tensors[1].softmax(0).tolist()

    def parameters(self, spec, backbone):
        return [Parameter(torch.zeros(3, 32), 0.1), Parameter(torch.zeros(2), 1.0)]

    def prompt(self, tensors):
        remainder, weights = tensors
        stacked = torch.stack([source.tensor for source in self.sources])
        return remainder + (weights.softmax(0)[:, None, None] * stacked).sum(0)


@pytest.fixture
def blend_run(tiny):
    table = tiny.token_embeddings()
    start = Blend([Prompt("a", table[5:8]), Prompt("b", table[9:12])])
    data = encode_task(load_task(colour_rows(30)), tiny.tokenizer, RECIPE)
    spec = RunSpec(start, data, RECIPE.training, RECIPE.decoding, 0)
    return lambda: Run(spec, tiny, RECIPE.execution)


def test_a_new_kind_of_start_trains_all_its_parameters_into_one_plain_prompt(tiny, blend_run):
    trained = blend_run().finish(file_checkpoints(None, 0))
    tensors = [tensor for tensor, _ in trained.kept.parameters]
    prompt = trained.as_prompt(tiny, RECIPE, [])
    assert all(tensor.abs().min() > 0 for tensor in tensors)
    assert torch.equal(prompt.tensor, trained.spec.start.prompt(tensors))
    assert [ancestor.name for ancestor in prompt.provenance.lineage] == ["a", "b"]
    assert trained.history[-1].loss < trained.history[0].loss


def test_a_run_that_is_advanced_saved_and_resumed_ends_as_a_straight_one(blend_run):
    saved, first, second = [], blend_run(), blend_run()
    first.advance(7, Checkpoints(None, saved.append, 0).follow(first), lambda _: None)
    checkpoints = Checkpoints(saved[-1], saved.append, 0).follow(second)
    assert second.optimizer.steps_done == 7
    straight = blend_run().finish(file_checkpoints(None, 0))
    assert torch.equal(second.finish(checkpoints).kept.prompt, straight.kept.prompt)
