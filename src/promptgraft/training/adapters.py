"""What is trained. Draws are made on the CPU, so a seed means the same on every device."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

from promptgraft.backbones.fast.packing import upload
from promptgraft.backbones.protocol import Backbone
from promptgraft.inference.predictor import Adapted, embedded
from promptgraft.prompts.prompt import AdamState, Prompt, check_backbone, tensor_digest
from promptgraft.settings import TrainSettings
from promptgraft.text.written import Writing

_COMMON_TOKENS = 5000  # SentencePiece numbers its pieces from the commonest.
_FIRST_WORD = 3  # After the padding, end and unknown tokens.
_SMALL_SOURCE = 0.5  # Of a fresh start's size. The fresh rate would wipe out a source below it.


class Parameter(NamedTuple):
    """A tensor to train, as it is before the first step."""

    tensor: torch.Tensor
    rate: float
    adam: AdamState | None = None


class Adapter(ABC):
    """Some tensors, and how they change the frozen model. The loop knows nothing else of it."""

    sources: Sequence[Prompt] = ()
    writing: Writing | None = None  # The text that it began as.

    @abstractmethod
    def parameters(self, training: TrainSettings, seed: int, backbone: Backbone) -> list[Parameter]:
        """If the first has the prompt's shape, a later transfer may inherit its Adam state."""

    @abstractmethod
    def apply(self, tensors: Sequence[torch.Tensor], backbone: Backbone) -> Adapted:
        """Differentiable in the tensors."""

    @abstractmethod
    def key(self, training: TrainSettings) -> list[object]:
        """Its part of a job's key."""

    def weights(self, tensors: Sequence[torch.Tensor]) -> list[float]:
        """Each source's. They sum to 1."""
        return [1 / len(self.sources) for _ in self.sources]


class PlainPrompt(Adapter):
    """The prompt itself is trained: a source, or else a fresh draw. A source of no tokens gives
    only its model and layout."""

    def __init__(self, source: Prompt | None = None) -> None:
        self._source, self.sources = source, [source] if source else []

    def parameters(self, training: TrainSettings, seed: int, backbone: Backbone) -> list[Parameter]:
        source, fresh = self._source, fresh_start(backbone, training, seed)
        if source is None or not len(source.tensor):
            return [Parameter(fresh, _rate_for(fresh, training))]
        is_small = rate_share(source, backbone, training, seed) != 1
        rate = _rate_for(source.tensor if is_small else fresh, training)
        return [
            Parameter(source.tensor, rate, source.optimizer if training.inherit_optimizer else None)
        ]

    def apply(self, tensors: Sequence[torch.Tensor], backbone: Backbone) -> Adapted:
        return Adapted(backbone, tensors[0])

    def key(self, training: TrainSettings) -> list[object]:
        if (source := self._source) is None:
            return []
        adam = source.optimizer if training.inherit_optimizer else None
        inherited = [adam.step, tensor_digest(adam.exp_avg, adam.exp_avg_sq)] if adam else []
        record = source.provenance if training.known_weight else None
        guarded = [record.abstain_below] if record and record.abstain_below else []
        return [tensor_digest(source.tensor), *inherited, *guarded]


class MixedPrompt(Adapter):
    """A weighted mean of frozen sources, plus a remainder. The weights and the remainder learn.

    Sources are lined up at their ends, which meet the input. Where only some reach, those share
    the whole weight, so that the start of a long source keeps its size.
    """

    def __init__(self, sources: Sequence[Prompt]) -> None:
        self.sources = sources

    def parameters(self, training: TrainSettings, seed: int, backbone: Backbone) -> list[Parameter]:
        longest = max((source.tensor for source in self.sources), key=len)
        alone = (PlainPrompt(one).parameters(training, seed, backbone)[0] for one in self.sources)
        remainder = Parameter(torch.zeros_like(longest), min(one.rate for one in alone))
        return [remainder, Parameter(torch.zeros(len(self.sources)), training.learning_rate)]

    def apply(self, tensors: Sequence[torch.Tensor], backbone: Backbone) -> Adapted:
        remainder, logits = tensors
        sources = [upload(source.tensor.numpy(), remainder.device) for source in self.sources]
        stacked = pad_sequence(sources, padding_side="left")  # [length, sources, width]
        reach = pad_sequence([torch.ones_like(one[:, 0]) for one in sources], padding_side="left")
        mean = ((logits + reach.log()).softmax(-1)[..., None] * stacked).sum(1)
        return Adapted(backbone, remainder + mean)

    def key(self, training: TrainSettings) -> list[object]:
        return ["mix", *(PlainPrompt(source).key(training) for source in self.sources)]

    def weights(self, tensors: Sequence[torch.Tensor]) -> list[float]:
        return tensors[1].softmax(0).tolist()


class WrittenPrompt(Adapter):
    """The embeddings of a text, after another prompt if there is one."""

    writing: Writing

    def __init__(self, writing: Writing, before: Adapter | None = None) -> None:
        self.writing, self._before = writing, before
        self.sources = before.sources if before else ()

    def parameters(self, training: TrainSettings, seed: int, backbone: Backbone) -> list[Parameter]:
        rate = _rate_for(fresh_start(backbone, training, seed), training) * training.written_rate
        earlier = self._before.parameters(training, seed, backbone) if self._before else []
        return [*earlier, Parameter(embedded(backbone, self.writing.tokens), rate)]

    def apply(self, tensors: Sequence[torch.Tensor], backbone: Backbone) -> Adapted:
        if self._before is None:
            return Adapted(backbone, tensors[0])
        earlier = self._before.apply(tensors[:-1], backbone).prompt
        return Adapted(backbone, torch.cat([earlier, tensors[-1]]))

    def key(self, training: TrainSettings) -> list[object]:
        tokens = hashlib.sha256(str(self.writing.tokens).encode()).hexdigest()
        before = self._before.key(training) if self._before else []
        return ["written", tokens, training.written_rate, *before]

    def weights(self, tensors: Sequence[torch.Tensor]) -> list[float]:
        return self._before.weights(tensors[:-1]) if self._before else []


def _rate_for(tensor: torch.Tensor, training: TrainSettings) -> float:
    """Adam moves each number by about the rate, so a relative one is a share of their size."""
    return training.learning_rate * (_size(tensor) if training.relative_rate else 1)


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


def source_warnings(source: Prompt, backbone: Backbone, inherit_optimizer: bool) -> list[str]:
    warnings = check_backbone(source, backbone.identity)
    if inherit_optimizer and source.optimizer is None:
        warnings += [f"{source.name} holds no optimizer state to inherit, so Adam starts afresh."]
    return warnings
