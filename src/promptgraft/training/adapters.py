"""Where a prompt begins. Draws are made on the CPU, so a seed means the same on every device."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.nn.utils.rnn import pad_sequence

from promptgraft.backbones.protocol import Backbone
from promptgraft.prompts.prompt import Prompt, check_backbone, tensor_digest
from promptgraft.settings import TrainSettings
from promptgraft.text.written import Writing
from promptgraft.training.spec import Parameter, RunSpec, Start

_COMMON_TOKENS = 5000  # SentencePiece numbers its pieces from the commonest.
_FIRST_WORD = 3  # After the padding, end and unknown tokens.
_SMALL_SOURCE = 0.5  # Of a fresh start's size. The fresh rate would wipe out a source below it.


@dataclass(frozen=True)
class PlainStart:
    """The prompt itself is trained: a source, or else a fresh draw. A source of no tokens gives
    only its model and layout."""

    source: Prompt | None = None
    writing = None

    @property
    def sources(self) -> list[Prompt]:
        return [self.source] if self.source else []

    def parameters(self, spec: RunSpec, backbone: Backbone) -> list[Parameter]:
        source = self.source if self.source and len(self.source.tensor) else None
        tensor = source.tensor if source else fresh_start(backbone, spec.training, spec.seed)
        adam = source.optimizer if source and spec.training.inherit_optimizer else None
        scale = _size(fresh_start(backbone, spec.training, spec.seed))
        share = rate_share(source, backbone, spec.training, spec.seed) if source else 1.0
        return [Parameter(tensor, scale if share == 1 else _size(tensor), adam)]

    def prompt(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        return tensors[0]

    def weights(self, tensors: Sequence[torch.Tensor]) -> list[float]:
        return [1.0] * len(self.sources)

    def key(self, training: TrainSettings) -> list[object]:
        if self.source is None:
            return []
        adam = self.source.optimizer if training.inherit_optimizer else None
        inherited = [adam.step, tensor_digest(adam.exp_avg, adam.exp_avg_sq)] if adam else []
        record = self.source.provenance if training.known_weight else None
        guarded = [record.abstain_below] if record and record.abstain_below else []
        return [tensor_digest(self.source.tensor), *inherited, *guarded]


@dataclass(frozen=True)
class MixedStart:
    """A weighted mean of frozen sources, plus a remainder. The weights and the remainder learn.

    Sources are lined up at their ends, which meet the input. Where only some reach, those share
    the whole weight, so that the start of a long source keeps its size.
    """

    sources: tuple[Prompt, ...]
    writing = None

    def parameters(self, spec: RunSpec, backbone: Backbone) -> list[Parameter]:
        longest = max((source.tensor for source in self.sources), key=len)
        scale = min(PlainStart(one).parameters(spec, backbone)[0].scale for one in self.sources)
        logits = torch.zeros(len(self.sources))
        return [Parameter(torch.zeros_like(longest), scale), Parameter(logits, 1.0)]

    def prompt(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        remainder, logits = tensors
        own = [source.tensor.to(remainder.device) for source in self.sources]
        stacked = pad_sequence(own, padding_side="left")  # [length, sources, width]
        reach = pad_sequence([torch.ones_like(one[:, 0]) for one in own], padding_side="left")
        return remainder + ((logits + reach.log()).softmax(-1)[..., None] * stacked).sum(1)

    def weights(self, tensors: Sequence[torch.Tensor]) -> list[float]:
        return tensors[1].softmax(0).tolist()

    def key(self, training: TrainSettings) -> list[object]:
        return ["mix", *(PlainStart(source).key(training) for source in self.sources)]


@dataclass(frozen=True)
class WrittenStart:
    """The embeddings of a text, after another start if there is one."""

    writing: Writing
    before: Start | None = None

    @property
    def sources(self) -> Sequence[Prompt]:
        return self.before.sources if self.before else ()

    def parameters(self, spec: RunSpec, backbone: Backbone) -> list[Parameter]:
        scale = _size(fresh_start(backbone, spec.training, spec.seed))
        written = embedded(backbone, self.writing.tokens)
        own = Parameter(written, scale, share=spec.training.written_rate)
        return [*(self.before.parameters(spec, backbone) if self.before else ()), own]

    def prompt(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        if self.before is None:
            return tensors[0]
        return torch.cat([self.before.prompt(tensors[:-1]), tensors[-1]])

    def weights(self, tensors: Sequence[torch.Tensor]) -> list[float]:
        return self.before.weights(tensors[:-1]) if self.before else []

    def key(self, training: TrainSettings) -> list[object]:
        tokens = hashlib.sha256(str(self.writing.tokens).encode()).hexdigest()
        before = self.before.key(training) if self.before else []
        return ["written", tokens, training.written_rate, *before]


def embedded(backbone: Backbone, tokens: Sequence[int]) -> torch.Tensor:
    return backbone.token_embeddings()[list(tokens)].to("cpu", torch.float32)


def fresh_start(backbone: Backbone, training: TrainSettings, seed: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    table = backbone.token_embeddings()
    if training.start == "normal":
        return torch.randn(training.prompt_length, table.shape[1], generator=generator)
    last = min(_COMMON_TOKENS, len(table))
    tokens = torch.randint(_FIRST_WORD, last, (training.prompt_length,), generator=generator)
    return table[tokens.to(table.device)].to("cpu", torch.float32)


def rate_share(source: Prompt, backbone: Backbone, training: TrainSettings, seed: int) -> float:
    """A transfer's rate over its fresh twin's. Unless it is 1, a gain has two causes."""
    share = _size(source.tensor) / _size(fresh_start(backbone, training, seed))
    small = len(source.tensor) and share < _SMALL_SOURCE
    return share if training.relative_rate and small else 1.0


def rate_warnings(
    source: Prompt, backbone: Backbone, training: TrainSettings, seed: int
) -> list[str]:
    if (share := rate_share(source, backbone, training, seed)) == 1:
        return []
    return [
        f"{source.name} is much smaller than a fresh start, whose rate would wipe it out. It "
        f"trains at {share:.2g} of that rate, so its gain or loss also reflects the rate."
    ]


def _size(tensor: torch.Tensor) -> float:
    return float(tensor.square().mean().sqrt()) or 1.0


def random_baseline(backbone: Backbone, training: TrainSettings, seed: int) -> torch.Tensor:
    if training.random_baseline == "start":
        return fresh_start(backbone, training, seed)
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(training.prompt_length, backbone.identity.width, generator=generator)


def no_prompt(backbone: Backbone) -> torch.Tensor:
    return torch.zeros(0, backbone.identity.width)


def source_warnings(source: Prompt, backbone: Backbone, inherit_optimizer: bool) -> list[str]:
    warnings = check_backbone(source, backbone.identity)
    if inherit_optimizer and source.optimizer is None:
        warnings += [f"{source.name} holds no optimizer state to inherit, so Adam starts afresh."]
    return warnings
