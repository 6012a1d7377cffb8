"""From the start that a user asks for to a run, with the checks that come before any training."""

from dataclasses import dataclass
from pathlib import Path

from promptgraft.data.example import Task
from promptgraft.errors import InputError
from promptgraft.prompts.prompt import Prompt, check_same_backbone
from promptgraft.settings import Recipe
from promptgraft.text.task_data import TaskData
from promptgraft.text.written import pick_examples, write_out
from promptgraft.training.adapters import Adapter, MixedPrompt, PlainPrompt, WrittenPrompt
from promptgraft.training.spec import RunSpec

_FEWEST_LEFT_FOR_FOLDS = 4


@dataclass(frozen=True)
class Start:
    """A start, before it has met a task and a layout. With nothing in it, it is a fresh one."""

    sources: tuple[Prompt, ...] = ()
    text: str | None = None
    examples: int | None = None
    label: str | None = None  # The user's name for it.

    def __post_init__(self) -> None:
        if self.text is not None and not self.text.strip():
            raise InputError("The text to start from is blank. Give an instruction.")
        if self.examples is not None and self.examples < 1:
            raise InputError(f"A start from {self.examples} examples is empty. Give 1 or more.")
        if len(self.sources) > 1:
            check_same_backbone(self.sources)

    @property
    def is_fresh(self) -> bool:
        return not (self.sources or self.text or self.examples)

    @property
    def _source_tokens(self) -> int:
        return max((len(source.tensor) for source in self.sources), default=0)

    @property
    def name(self) -> str | None:
        names = [source.name for source in self.sources]
        if len(names) > 1:
            names = [f"a mix of {', '.join(Path(name).name for name in names)}"]
        names += ["the written instruction"] * bool(self.text)
        names += [f"{self.examples} written example(s)"] * bool(self.examples)
        return self.label or " + ".join(names) or None

    def check_steps(self, recipe: Recipe) -> None:
        if recipe.training.steps == 0 and not (self._source_tokens or self.text or self.examples):
            raise InputError(
                "steps: 0 would leave a fresh prompt random. Give a number greater than 0."
            )

    def check_rows(self, task: Task) -> None:
        rows = len({row.fingerprint for row in task.splits["train"]}) if self.examples else 0
        most = max(0, rows - (1 if task.splits["valid"] else _FEWEST_LEFT_FOR_FOLDS))
        if self.examples and self.examples > most:
            raise InputError(
                f"{task.name} has {rows:,} different training row(s), too few to write out "
                f"{self.examples:,} and train on the others. Ask for at most {most:,} examples, "
                "or add rows."
            )

    def spec(self, data: TaskData, *more: TaskData, recipe: Recipe, seed: int) -> RunSpec:
        """Its data lacks the rows that are written into the start."""
        rows = data.rows["train"]
        training = recipe.training
        if data.cross_validated:
            training = recipe.for_few_rows(len(rows), data.task.asks_anew)
        self.check_steps(recipe)
        mixes = len(self.sources) > 1
        adapter: Adapter = MixedPrompt(self.sources) if mixes else PlainPrompt(*self.sources)
        if self.examples and more:
            raise InputError("Examples are written from one task. Leave out the others, or them.")
        if self.text or self.examples:
            self.check_rows(data.task)
            picked = pick_examples(rows, self.examples or 0, data.task.data_seed)
            examples = [row.example for row in picked]
            writing = write_out(data.encoder, self.text, examples, rows[0].example)
            self._check_length(len(writing.tokens), min(one.room for one in (data, *more)))
            adapter = WrittenPrompt(writing, adapter if self._source_tokens else None)
            data = data.without(examples)
        return RunSpec(adapter, data, training, recipe.decoding, seed, more, self.name)

    def _check_length(self, written: int, room: int) -> None:
        tokens = written + self._source_tokens
        if tokens > room:
            fixes = ["ask for fewer examples"] * ((self.examples or 0) > 1)
            fixes += ["shorten the text"] * bool(self.text) + ["lower max_input_tokens"]
            raise InputError(
                f"The start from {self.name} has {tokens:,} tokens, and beside the longest row the "
                f"model has room for a prompt of {max(0, room):,}. "
                f"{', or '.join(fixes).capitalize()}."
            )
