"""Short ways into the product's middle, for the tests that look inside it."""

from collections import Counter

from torch.utils._python_dispatch import TorchDispatchMode

from promptgraft.backbones.protocol import before_end
from promptgraft.inference import losses
from promptgraft.inference.predict import answer
from promptgraft.settings import RECIPES
from promptgraft.training.gradient import Lesson, accumulate_gradients


def token_losses(backbone, queries, answers, *dropout):
    return losses.token_losses(backbone.answer_logits(queries, answers, *dropout), answers)


def accumulate_gradient(backbone, prompt, rows, size, dropout, penalty=None, compare=False):
    return accumulate_gradients(backbone, [Lesson(prompt, rows, compare, penalty)], size, dropout)[
        0
    ]


def predict(backbone, prompt, data, split, recipe=RECIPES["default"]):
    examples = [row.example for row in data.rows[split]]
    return answer(data.answerer(prompt, recipe.decoding), examples, backbone)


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
