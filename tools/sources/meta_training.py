"""Train a source so that a few steps adapt it.

Each house convention has a small offset, which is added to the shared prompt for that house's rows.
The offsets decay, so the shared prompt learns to lie a few steps from every convention. Only the
shared prompt is kept.
"""

from collections import defaultdict
from collections.abc import Callable

import torch

from promptgraft.backbones.protocol import Backbone
from promptgraft.settings import RECIPES
from promptgraft.text.encoding import Encoder
from promptgraft.text.task_data import make_encoder
from promptgraft.training.adapters import fresh_start
from promptgraft.training.gradient import Lesson, accumulate_gradients
from tools.sources.lessons import Episode

RECIPE = RECIPES["default"].override({"prompt_length": 16, "batch_size": 8, "learning_rate": 0.12})
EPISODE_ROWS = 4

_OFFSET_RATE = 0.07
_OFFSET_DECAY = 0.08  # A share of the offset, at each of its steps.


def encoder_for(episode: Episode, model: Backbone) -> Encoder:
    layout = "unanswerable" if episode.abstains else "lettered"
    return make_encoder(model.tokenizer, layout, RECIPE, episode.labels)


def meta_train(model: Backbone, episode_at: Callable[[int], Episode], steps: int) -> torch.Tensor:
    """The shared prompt."""
    training = RECIPE.training
    shared = fresh_start(model, training, 0).requires_grad_()
    size, betas = float(shared.detach().square().mean().sqrt()), (training.beta1, training.beta2)
    adam = torch.optim.Adam([shared], betas=betas)
    offsets: dict[str, torch.Tensor] = defaultdict(
        lambda: torch.zeros_like(shared).requires_grad_()
    )
    adams: dict[str, torch.optim.Optimizer] = {}
    each = training.batch_size // EPISODE_ROWS
    for step in range(steps):
        episodes = [episode_at(step * each + number) for number in range(each)]
        houses = [episode.house for episode in episodes]
        prompts = [(shared + (offsets[h] if h else 0)).detach().requires_grad_() for h in houses]
        lessons = [
            Lesson(prompt, encoder_for(episode, model).encode(episode.rows), weight=1 / each)
            for prompt, episode in zip(prompts, episodes, strict=True)
        ]
        accumulate_gradients(model, lessons, None)
        shared.grad = sum(prompt.grad for prompt in prompts)
        factor = min(1.0, 2 * (1 - step / steps))
        adam.param_groups[0]["lr"] = size * training.learning_rate * factor
        adam.step()
        for house, prompt in zip(houses, prompts, strict=True):
            if house:
                rate = size * _OFFSET_RATE
                if house not in adams:
                    adams[house] = torch.optim.AdamW(
                        [offsets[house]], rate, (0.5, 0.95), weight_decay=_OFFSET_DECAY / rate
                    )
                offsets[house].grad = prompt.grad
                adams[house].step()
    return shared.detach()
