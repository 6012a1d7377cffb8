"""The model, data and prompts that the speed benchmarks run on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import torch

import promptgraft
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Example, Task
from promptgraft.data.splits import sample
from promptgraft.settings import RECIPES, Recipe
from promptgraft.text.encoding import Encoded
from promptgraft.text.task_data import TaskData, encode_task
from promptgraft.training.adapters import fresh_start

TASKS = ("squad", "wq")
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"

_load_task = cache(promptgraft.load_task)


@dataclass(frozen=True)
class Workload:
    model: str
    data: Path
    prompts: Path | None  # A folder with the authors' squad.pkl and wq.pkl, for t5-base.
    device: str
    rounds: int
    scored_rows: int  # In each round.
    decoder_only: bool = False
    prompt_length: int = 100
    llama_server: str | None = None

    @property
    def precisions(self) -> tuple[str, ...]:
        """The first is PEFT's too."""
        if self.device != "cpu":
            return ("bf16",)
        return ("fp32",) if self.decoder_only else ("fp32", "int8")

    @property
    def recipe(self) -> Recipe:
        """Four beams for T5, as in the paper, and greedy for a decoder-only model."""
        shared = {"prompt_length": self.prompt_length, "max_answer_tokens": 20}
        recipe = RECIPES["default" if self.decoder_only else "paper"]
        return recipe.override(shared | {"start": "vocabulary", "long_contexts": "cut"})

    def backbone(self, precision: str, engine: str = "fast") -> Backbone:
        return promptgraft.load_model(
            self.model, device=self.device, precision=precision, engine=engine
        )

    def task(self, name: str) -> Task:
        return _load_task(self.data / name)

    def encode(self, backbone: Backbone, task: str, examples: Sequence[Example]) -> TaskData:
        """As a test split, in the `paper` text for T5 and the `completion` text for the others."""
        as_test = replace(self.task(task), splits={"test": examples}, template=None)
        return encode_task(as_test, backbone.tokenizer, self.recipe)

    def rows(self, backbone: Backbone, task: str, split: str) -> Sequence[Encoded]:
        examples = sample(self.task(task).splits[split], 2000, 0)
        return self.encode(backbone, task, examples).rows["test"]

    def untrained_prompt(self, backbone: Backbone) -> torch.Tensor:
        return fresh_start(backbone, self.recipe.training, seed=0)

    def scoring_prompt(self, backbone: Backbone, task: str) -> torch.Tensor:
        """A trained one where there is one: an untrained prompt's answers ramble."""
        if self.prompts is None:
            return self.untrained_prompt(backbone)
        return promptgraft.load_prompt(self.prompts / f"{task}.pkl").tensor
