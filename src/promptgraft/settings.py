"""Every setting, by its kind, and the two named recipes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from promptgraft.errors import InputError, suggest
from promptgraft.validation import Settings, validate

RankRule = Literal["total", "per_token", "per_character", "calibrated"]
ScoringRule = Literal["values", "unicode", "squad"]
AnswerMode = Literal["generate", "rank"]
Momentum = Annotated[float, Field(ge=0, lt=1)]
TokenLimit = Annotated[int, Field(ge=2)]  # One token of text, and the end token.

MAX_PROMPT_LENGTH = 2048
MAX_SEED = 2**32 - 1  # On the CPU, torch ignores the higher bits.
_GPU_GROUP = 16
_FITTED_EPOCHS = 5
_FITTED_STEPS = (200, 5000)
FEWEST_FOR_FOLDS = 6  # What a lone file of 8 rows may have left beside its test share.


class _Described(Settings):
    """The text under each setting is its description, which `make docs` prints."""

    model_config: ClassVar[ConfigDict] = ConfigDict(use_attribute_docstrings=True)


class TrainSettings(_Described):
    prompt_length: Annotated[int, Field(gt=0, le=MAX_PROMPT_LENGTH)] = 20
    """Tokens in a fresh prompt."""
    start: Literal["vocabulary", "normal"] = "vocabulary"
    """A fresh prompt: `vocabulary` embeddings, or `normal` noise."""
    random_baseline: Literal["start", "uniform"] = "start"
    """A study's untrained prompt: the fresh `start`, or `uniform` noise."""

    learning_rate: PositiveFloat = 0.15
    """AdamW's rate."""
    relative_rate: bool = True
    """Multiply the rate by a fresh start's root mean square."""
    schedule: Literal["constant", "decay"] = "decay"
    """`constant`, or `decay` to 0 over the second half."""
    beta1: Momentum = 0.9
    """AdamW's momentum."""
    beta2: Momentum = 0.95
    """AdamW's variance decay."""
    eps: PositiveFloat = 1e-8
    """AdamW's epsilon."""
    weight_decay: NonNegativeFloat = 0.0
    """AdamW's weight decay."""
    inherit_optimizer: bool = False
    """Save Adam's state, and inherit a source's."""
    dropout: bool = False
    """Train with the model's dropout."""
    batch_size: PositiveInt = 16
    """Rows in one update."""
    batch_by_context: bool = False
    """Keep a context's questions in one batch. A decoder then reads the context once."""
    shuffle_options: bool = True
    """Reorder a row's choices each time."""
    compare_options: bool | None = None
    """Add a loss that compares options. With none, the layout decides."""

    epochs: PositiveInt | None = None
    """The most passes over the data."""
    steps: NonNegativeInt | None = None
    """The most updates, replacing `epochs`. With neither: 5 epochs, within 200 to 5,000 steps.
    Few rows get 80 steps for 32 rows, and twice the steps for four times the rows.
    [Reading tasks](training.md#few-rows) get fewer, at a lower rate."""
    validate_every: PositiveInt | None = 500
    """The most steps between validations. On a split, each epoch ends with one too."""
    max_valid_rows: PositiveInt | None = 1000
    """The most validation rows."""
    keep_by: Literal["loss", "f1"] = "loss"
    """Keep the prompt with the best `loss` or `f1`."""
    keep_start: bool = True
    """Keep the untrained start if no step beats it."""
    patience: PositiveInt | None = 3
    """Stop after this many validations without improvement."""
    min_steps: NonNegativeInt = 100
    """Never stop early before this step."""

    known_weight: PositiveFloat | None = None
    """Against forgetting: extra weight on rows the source gets right."""

    few_rows: PositiveInt | None = 300
    """Cross-validate up to this many training and validation rows."""
    folds: Annotated[int, Field(ge=2, le=20)] = 3
    """Folds in cross-validation."""
    written_rate: PositiveFloat = 0.1
    """Written tokens' share of the learning rate."""
    max_task_rows: PositiveInt = 2000
    """The most rows per epoch from each of several tasks."""
    lora_rate: PositiveFloat = 3e-4
    """The LoRA rival's learning rate."""
    lora_rank: PositiveInt = 8
    """The LoRA rival's rank."""

    def steps_per_epoch(self, rows: int) -> int:
        return math.ceil(rows / self.batch_size)

    def total_steps(self, rows: int) -> int:
        if self.steps is not None:
            return self.steps
        if self.epochs is not None:
            return self.epochs * self.steps_per_epoch(rows)
        fewest, most = _FITTED_STEPS
        return min(max(_FITTED_EPOCHS * self.steps_per_epoch(rows), fewest), most)


class InputSettings(_Described):
    """They shape the model's input, which training and answering share."""

    choose_layout: bool = True
    """Without `--template`, use the source's or model's layout."""
    prompt_place: Literal["inside", "first"] = "inside"
    """`inside` (after the start token, or in the system turn) or `first`."""
    readable_labels: bool = True
    """Show the model a label such as `card_is_late` as words."""
    max_listed_labels: NonNegativeInt = 100
    """List a task's labels in the input if there are no more. Over 26 lengthen its limit."""
    max_input_tokens: TokenLimit = 412
    """The input's limit, without the prompt."""
    long_contexts: Literal["windows", "cut"] = "windows"
    """Read long contexts in `windows`, or `cut` them."""
    max_windows: PositiveInt = 4
    """The most windows read for a question."""
    max_answer_tokens: TokenLimit | None = None
    """The answer's limit, with its end token. With none, it fits the data, from 32 to 256."""
    validation_rows: Literal["drawn", "last"] = "drawn"
    """Which tenth of a train file validates: one `drawn` by the data seed, or the `last`."""


class DecodeSettings(_Described):
    rank_closed_sets: bool = True
    """Rank a task's options instead of generating."""
    rank_by: RankRule | None = None
    """Probability: `total`, `per_token`, `per_character` or `calibrated`. With none, automatic."""
    beams: PositiveInt = 1
    """The beam search's width."""
    length_penalty: float = 1.0
    """Divide a beam's score by its length to this power."""
    no_repeat_ngram: NonNegativeInt = 0
    """Forbid repeated n-grams of this size."""
    tidy_spaces: bool = False
    """Remove spaces before punctuation and contractions."""
    copy_spelling: bool = True
    """Take the characters that the model cannot spell from its input."""
    scoring: ScoringRule = "values"
    """The [rule](answers.md#scores) for EM and F1: `values`, `squad` or `unicode`."""

    def mode(self, closed: bool) -> AnswerMode:
        return "rank" if closed and self.rank_closed_sets else "generate"


class Execution(_Described):
    """How the work is done, and not what comes of it. It never enters a job's key."""

    micro_batch_size: PositiveInt | None = None
    """Rows in memory at once. With none, a budget of tokens on a CPU, else the batch."""
    group_size: Annotated[int, Field(gt=0, le=256)] | None = None
    """The most of a study's jobs, or of a race's candidates, that
    [share a pass](studies.md#many-runs-in-one-pass). With none, 16 on a CUDA GPU, else 1."""

    def runs_at_once(self, device_type: str) -> int:
        return self.group_size or (_GPU_GROUP if device_type == "cuda" else 1)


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
        checked = validate(AllSettings, self.flat() | changes, where)
        return _recipe(self.name, checked, self.given.union(changes))

    def cross_validates(self, rows: int) -> bool:
        """`keep_by="f1"` and `max_valid_rows` have a meaning only with a validation split."""
        needs_split = self.training.keep_by == "f1" or "max_valid_rows" in self.given
        return not needs_split and FEWEST_FOR_FOLDS <= rows <= (self.training.few_rows or 0)

    def with_one_split(self) -> "Recipe":
        return self.override({"few_rows": None})

    def for_few_rows(self, rows: int, gently: bool = False) -> TrainSettings:
        """The few-row recipe's values, for each setting that the user did not give.

        A task that the model can already do is trained `gently`. The whole recipe overfits it.
        """
        has_length = "epochs" in self.given or self.training.steps is not None
        kept = self.given | ({"min_steps"} if has_length else set())  # It is not cut short, then.
        usual = FEW_ROWS | ({"learning_rate": _GENTLE_RATE} if gently else {})
        wanted = {key: value for key, value in usual.items() if key not in kept}
        if not has_length:
            steps = round((_GENTLE_STEPS if gently else _STEPS_FOR_32_ROWS) * math.sqrt(rows / 32))
            wanted["steps"] = max(steps, wanted.get("min_steps", self.training.min_steps))
        return self.training.model_copy(update=wanted)


def _recipe(name: str, settings: AllSettings, given: frozenset[str] = frozenset()) -> Recipe:
    kinds = (TrainSettings, InputSettings, DecodeSettings, Execution)
    parts: list[Any] = [k(**settings.model_dump(include=set(k.model_fields))) for k in kinds]
    training, limits, decoding, execution = parts
    return Recipe(name, training, limits, decoding, execution, given)


FEW_ROWS: dict[str, Any] = {
    "learning_rate": 0.1,
    "batch_size": 4,
    "validate_every": None,
    "patience": 2,
    "min_steps": 0,
}
_STEPS_FOR_32_ROWS = 80
_GENTLE_RATE, _GENTLE_STEPS = 0.05, 32


_PAPER = AllSettings(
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
    shuffle_options=False,
    compare_options=False,
    epochs=49,
    validate_every=None,
    max_valid_rows=None,
    keep_by="f1",
    keep_start=False,
    min_steps=0,
    few_rows=None,
    choose_layout=False,
    prompt_place="first",
    readable_labels=False,
    max_listed_labels=26,
    long_contexts="cut",
    max_answer_tokens=20,
    validation_rows="last",
    rank_closed_sets=False,
    rank_by="total",
    beams=4,
    no_repeat_ngram=3,
    tidy_spaces=True,
    copy_spelling=False,
    scoring="squad",
)
RECIPES = {"default": _recipe("default", AllSettings()), "paper": _recipe("paper", _PAPER)}


def named_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise InputError(f"Unknown recipe {name!r}. {suggest(name, RECIPES)}")
    return RECIPES[name]


def check_seed(seed: int) -> None:
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"The seed is {seed}. Give one from 0 to {MAX_SEED}.")
