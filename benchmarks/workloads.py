"""The model, data and prompts that the speed benchmarks run on."""

import string
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer

import promptgraft
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.encoding import Encoded
from promptgraft.data.splits import sample
from promptgraft.tuning.settings import RECIPES
from promptgraft.tuning.starts import fresh_start
from promptgraft.tuning.task_data import make_encoder

TASKS = ("squad", "wq")
RECIPE = RECIPES["paper"]
_BASE_SHAPE = {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12}


@dataclass(frozen=True)
class Workload:
    model: str
    data: Path
    prompts: Path | None  # A folder with the authors' squad.pkl and wq.pkl, for t5-base.
    device: str
    rounds: int
    scored_rows: int  # In each round.

    @property
    def precisions(self) -> tuple[str, ...]:
        """The first is PEFT's too."""
        return ("fp32", "int8") if self.device == "cpu" else ("bf16",)

    def backbone(self, precision: str, engine: str = "fast") -> Backbone:
        return promptgraft.load_model(
            self.model, device=self.device, precision=precision, engine=engine
        )

    def rows(self, backbone: Backbone, task: str, split: str) -> Sequence[Encoded]:
        examples = sample(promptgraft.load_task(self.data / task).splits[split], 2000, 0)
        return make_encoder(backbone.tokenizer, None, RECIPE).encode(examples)

    def untrained_prompt(self, backbone: Backbone) -> torch.Tensor:
        return fresh_start(backbone, RECIPE.override({"start": "vocabulary"}).training, seed=0)

    def scoring_prompt(self, backbone: Backbone, task: str) -> torch.Tensor:
        """A trained one where there is one: an untrained prompt's answers ramble."""
        if self.prompts is None:
            return self.untrained_prompt(backbone)
        return promptgraft.load_prompt(self.prompts / f"{task}.pkl").tensor


def with_random_weights(
    workload: Workload, folder: Path, shape: Mapping[str, int] = _BASE_SHAPE
) -> Workload:
    """A model that needs no download. Its vocabulary is the data's own words."""
    words: Counter[str] = Counter()
    for task in TASKS:
        for example in promptgraft.load_task(workload.data / task).splits["train"]:
            text = f"{example.question} {example.context}"
            words.update(word.strip(string.punctuation) for word in text.split())
    pieces = dict.fromkeys(
        ["▁", *string.printable.strip(), *(f"▁{w}" for w, _ in words.most_common(20000))]
    )
    special = [(token, 0.0) for token in ("<pad>", "</s>", "<unk>", "<extra_id_0>")]
    T5Tokenizer(
        vocab=[*special, *((piece, -1.0) for piece in pieces)], extra_ids=1
    ).save_pretrained(folder)
    torch.manual_seed(0)
    T5ForConditionalGeneration(T5Config(decoder_start_token_id=0, **shape)).save_pretrained(folder)
    return replace(workload, model=str(folder), prompts=None)
