"""Short ways into the product's middle, for the tests that look inside it."""

from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from promptgraft.backbones.fast.ops import Dropout
from promptgraft.backbones.protocol import before_end
from promptgraft.evaluation.answer_loss import row_losses
from promptgraft.evaluation.held_out import HeldOut
from promptgraft.inference import losses
from promptgraft.inference.predictor import Adapted, bare, prompted_by
from promptgraft.prompts.prompt import Prompt
from promptgraft.settings import RECIPES
from promptgraft.training import optimizer
from promptgraft.training.adapters import PlainPrompt
from promptgraft.training.gradient import Lesson, accumulate_gradients
from promptgraft.training.guard import guard_of
from promptgraft.training.spec import RunSpec


def token_losses(backbone, queries, answers, dropout=None):
    queries = [query._replace(dropout=dropout) for query in queries]
    return losses.token_losses(backbone.answer_logits(queries, answers), answers)


def accumulate_gradient(backbone, prompt, rows, size, dropout, penalty=None, compare=False):
    lesson = Lesson(prompt, rows, compare, penalty, dropout=dropout)
    return accumulate_gradients(backbone, [lesson], size)[0]


def draw_dropout_as_released(monkeypatch):
    """Versions 1 and 2 drew a step's masks one after another, four from each 64-bit number."""
    generator, real = torch.Generator(), optimizer.accumulate_gradients

    def gradients(model, lessons, size):
        generator.manual_seed(lessons[0].dropout or 0)
        return real(model, lessons, size)

    def places(drop, x, _):
        words = torch.empty(x.numel() // 4 + 1, dtype=torch.int64)
        words.random_(-(2**63), None, generator=generator)
        return words.view(torch.int16)[: x.numel()].view(x.shape) < round(drop.rate * 2**16) - 2**15

    monkeypatch.setattr(optimizer, "accumulate_gradients", gradients)
    monkeypatch.setattr(Dropout, "places", places)


def answers(backbone, prompt, data, examples, recipe=RECIPES["default"]):
    held_out = HeldOut.whole(data, recipe.decoding, data.encoder.encode(examples))
    return held_out.plain_answers([prompted_by(prompt)], backbone)


def predict(backbone, prompt, data, split, recipe=RECIPES["default"]):
    return answers(backbone, prompt, data, [row.example for row in data.rows[split]], recipe)


def no_prompt(backbone):
    return bare(backbone).prompt


def mean_loss(backbone, prompt, rows, compare=False):
    found = row_losses(Adapted(backbone, prompt), rows, compare)
    return sum(found) / sum(row.target_tokens for row in rows)


def guard(backbone, source, data, weight, recipe=RECIPES["default"]):
    training = recipe.training.model_copy(update={"known_weight": weight})
    spec = RunSpec(PlainPrompt(Prompt("source", source)), data, training, recipe.decoding, 0)
    return guard_of(spec, data, backbone)


def generated(backbone, queries, decoding):
    """Each answer up to its end token."""
    ends = (backbone.tokenizer.end_token, *decoding.stop_tokens)
    return [before_end(one.tokens, *ends) for one in backbone.write(queries, decoding)]


class Counting(TorchDispatchMode):
    """How often each of torch's operations is launched."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.counts[operation] += 1
        return operation(*args, **kwargs or {})
