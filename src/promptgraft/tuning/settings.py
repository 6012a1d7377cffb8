"""Every setting, by its kind, and the two named recipes. docs/recipes.md explains each one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from promptgraft.data.layouts import RankRule
from promptgraft.data.scoring import Scorer, ScoringRule
from promptgraft.errors import InputError, suggest
from promptgraft.prompts.provenance import MAX_PROMPT_LENGTH
from promptgraft.validation import Settings, validate

AnswerMode = Literal["generate", "rank"]
Momentum = Annotated[float, Field(ge=0, lt=1)]
TokenLimit = Annotated[int, Field(ge=2)]  # One token of text, and the end token.

MAX_SEED = 2**32 - 1  # On the CPU, torch ignores the higher bits.
_FITTED_EPOCHS = 5
_FITTED_STEPS = (200, 5000)
FEWEST_FOR_FOLDS = 6  # What a lone file of 8 rows may have left beside its test share.


class TrainSettings(Settings):
    prompt_length: Annotated[int, Field(gt=0, le=MAX_PROMPT_LENGTH)] = 20
    start: Literal["vocabulary", "normal"] = "vocabulary"
    random_baseline: Literal["start", "uniform"] = "start"

    learning_rate: PositiveFloat = 0.15
    relative_rate: bool = True
    schedule: Literal["constant", "decay"] = "decay"
    beta1: Momentum = 0.9
    beta2: Momentum = 0.95
    eps: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.0
    inherit_optimizer: bool = False
    dropout: bool = False
    batch_size: PositiveInt = 16
    shuffle_options: bool = True
    compare_options: bool | None = None  # None leaves it to the layout.

    epochs: PositiveInt | None = None
    steps: NonNegativeInt | None = None
    validate_every: PositiveInt | None = 500
    max_valid_rows: PositiveInt | None = 1000
    keep_by: Literal["loss", "f1"] = "loss"
    patience: PositiveInt | None = 3
    min_steps: NonNegativeInt = 100

    known_weight: PositiveFloat | None = None  # Plays no part in a fresh prompt's training.

    few_rows: PositiveInt | None = 300  # Up to this many rows are cross-validated.
    folds: Annotated[int, Field(ge=2, le=20)] = 3
    written_rate: PositiveFloat = 0.1  # For written tokens, as a share of the learning rate.
    max_task_rows: PositiveInt = 2000  # What each of several tasks gives to one epoch.
    lora_rate: PositiveFloat = 1e-3
    lora_rank: PositiveInt = 8

    def steps_per_epoch(self, rows: int) -> int:
        return math.ceil(rows / self.batch_size)

    def total_steps(self, rows: int) -> int:
        if self.steps is not None:
            return self.steps
        if self.epochs is not None:
            return self.epochs * self.steps_per_epoch(rows)
        fewest, most = _FITTED_STEPS
        return min(max(_FITTED_EPOCHS * self.steps_per_epoch(rows), fewest), most)


class InputSettings(Settings):
    """They shape the model's input, which training and answering share."""

    choose_layout: bool = True
    prompt_place: Literal["inside", "first"] = "inside"
    max_input_tokens: TokenLimit = 412
    long_contexts: Literal["windows", "cut"] = "windows"
    max_windows: PositiveInt = 4
    max_answer_tokens: TokenLimit | None = None


class DecodeSettings(Settings):
    rank_closed_sets: bool = True
    rank_by: RankRule | None = None  # None leaves it to the kind of options.
    beams: PositiveInt = 1
    length_penalty: float = 1.0
    no_repeat_ngram: NonNegativeInt = 0
    tidy_spaces: bool = False
    scoring: ScoringRule = "unicode"

    def mode(self, closed: bool) -> AnswerMode:
        return "rank" if closed and self.rank_closed_sets else "generate"

    def scorer(self, closed: bool) -> Scorer:
        return Scorer(self.scoring, self.mode(closed) == "rank")


class Execution(Settings):
    """How the work is done, and not what comes of it. It never enters a job's key."""

    micro_batch_size: PositiveInt | None = None


class AllSettings(Execution, DecodeSettings, InputSettings, TrainSettings):
    """The one flat list that users see."""


@dataclass(frozen=True)
class Recipe:
    name: str
    training: TrainSettings
    limits: InputSettings
    decoding: DecodeSettings
    execution: Execution
    given: frozenset[str] = field(default=frozenset(), compare=False)  # The overridden settings.

    def flat(self) -> dict[str, Any]:
        return dict([*self.training, *self.limits, *self.decoding, *self.execution])

    def override(self, settings: Mapping[str, Any] | None, where: str = "Settings") -> "Recipe":
        # Neither TOML nor a command line has a null, so the word stands for it.
        changes = {k: None if value == "none" else value for k, value in (settings or {}).items()}
        if "epochs" in changes:
            changes.setdefault("steps", None)  # Or an inherited step count would silently win.
        own = validate(AllSettings, self.flat() | changes, where)
        return _recipe(self.name, own, self.given.union(changes))

    def cross_validates(self, rows: int) -> bool:
        """`keep_by="f1"` and `max_valid_rows` have a meaning only with a validation split."""
        own = self.training
        needs_split = own.keep_by == "f1" or "max_valid_rows" in self.given
        return not needs_split and FEWEST_FOR_FOLDS <= rows <= (own.few_rows or 0)

    def with_one_split(self) -> "Recipe":
        return self.override({"few_rows": None})

    def for_few_rows(self, rows: int) -> TrainSettings:
        """The few-row recipe's values, for each setting that the user did not give."""
        wanted = _FEW_ROWS | {"batch_size": 4 if rows <= 64 else 8}
        own_length = "epochs" in self.given or self.training.steps is not None
        kept = self.given | ({"min_steps"} if own_length else set())  # It is not cut short, then.
        own = self.training.model_copy(
            update={key: value for key, value in wanted.items() if key not in kept}
        )
        if own_length:
            return own
        return own.model_copy(
            update={"steps": max(_FEW_STEPS, own.min_steps, own.total_steps(rows))}
        )


def _recipe(name: str, settings: AllSettings, given: frozenset[str] = frozenset()) -> Recipe:
    kinds = (TrainSettings, InputSettings, DecodeSettings, Execution)
    parts: list[Any] = [k(**settings.model_dump(include=set(k.model_fields))) for k in kinds]
    training, limits, decoding, execution = parts
    return Recipe(name, training, limits, decoding, execution, given)


# Chosen on the trial tasks, by `benchmarks/few_rows_pilot.py`.
_FEW_ROWS: dict[str, Any] = {
    "learning_rate": 0.05,
    "epochs": 3,
    "validate_every": None,
    "patience": 1,
    "min_steps": 0,
}
_FEW_STEPS = 24  # The longest run has at least as many.


# Settings that format version 1 did not have, each at the value that does what that release did.
# Its prompts and studies keep these, and so do other tools' prompts and the paper's recipe.
VERSION_1: dict[str, Any] = {
    "choose_layout": False,
    "prompt_place": "first",
    "rank_by": "total",
    "shuffle_options": False,
    "compare_options": False,
    "long_contexts": "cut",
    "scoring": "squad",
    "few_rows": None,
}

_PAPER = AllSettings(
    **VERSION_1,
    prompt_length=100,
    start="normal",
    random_baseline="uniform",
    learning_rate=0.005,
    relative_rate=False,
    schedule="constant",
    beta2=0.999,
    eps=1e-6,
    inherit_optimizer=True,
    dropout=True,
    epochs=49,
    validate_every=None,
    max_valid_rows=None,
    keep_by="f1",
    min_steps=0,
    max_answer_tokens=20,
    rank_closed_sets=False,
    beams=4,
    no_repeat_ngram=3,
    tidy_spaces=True,
)
RECIPES = {"default": _recipe("default", AllSettings()), "paper": _recipe("paper", _PAPER)}


def named_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise InputError(f"Unknown recipe {name!r}. {suggest(name, RECIPES)}")
    return RECIPES[name]


def check_seed(seed: int) -> None:
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"The seed is {seed}. Give one from 0 to {MAX_SEED}.")
