"""The study file."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveInt, StrictInt, model_validator

from promptgraft.data.catalog import CATALOG
from promptgraft.data.loading import HUB_PREFIX, default_name
from promptgraft.data.splits import SPLITS
from promptgraft.errors import InputError, suggest
from promptgraft.prompts.builtin import is_built_in
from promptgraft.prompts.files import is_hub_id
from promptgraft.settings import MAX_SEED, AllSettings, Recipe, named_recipe
from promptgraft.studies.manifest import Rival
from promptgraft.text.template import TaskOptions
from promptgraft.validation import Settings, validate


class Limits(Settings):
    train: PositiveInt | None = None
    valid: PositiveInt | None = None
    test: PositiveInt | None = None


def _same_for_each_split(limit: Any) -> Any:
    return limit if isinstance(limit, Mapping) else dict.fromkeys(SPLITS, limit)


Limit = Annotated[Limits, BeforeValidator(_same_for_each_split)]
Seed = Annotated[StrictInt, Field(ge=0, le=MAX_SEED)]


class TaskEntry(TaskOptions):
    data: str
    limit: Limit = Limits()
    settings: dict[str, Any] = Field(default_factory=dict)


def _listed(names: Any) -> Any:
    return [names] if isinstance(names, str | int) else names


Names = Annotated[list[str], BeforeValidator(_listed)]
Size = Annotated[StrictInt, Field(ge=2)]


class StartEntry(Settings):
    """A further source: one prompt trained on `tasks`, or a start as `train` takes it."""

    tasks: Names = Field(default=[])
    sources: Names = Field(default=[])  # Several make a mix.
    text: str | None = None
    examples: PositiveInt | None = None

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if bool(self.tasks) == bool(self.sources or self.text or self.examples):
            raise ValueError("give either tasks, or any of sources, text and examples.")
        if len(self.tasks) == 1:
            raise ValueError("tasks has one name, which is a source as it is. List two or more.")
        return self


def _tasks_by_name(tasks: Any) -> Any:
    """Allow a list of paths, and a bare path in place of a task's table."""
    if isinstance(tasks, list) and not all(isinstance(task, str) for task in tasks):
        raise ValueError("write each task as a table of its own, as in [tasks.squad].")
    if isinstance(tasks, list):
        paths, tasks = tasks, {default_name(path, no_context=False): path for path in tasks}
        if len(tasks) < len(paths):
            raise ValueError("two paths give the same name. Name each one, as in [tasks.squad].")
    if not isinstance(tasks, Mapping):
        return tasks
    return {name: _task_table(name, task) for name, task in tasks.items()}


def _task_table(name: str, task: Any) -> Any:
    if isinstance(task, str):
        return {"data": task}
    return {"data": name, **task} if name in CATALOG and isinstance(task, Mapping) else task


class StudyFile(Settings):
    model: str | None = None
    recipe: str = "default"
    engine: str = "auto"
    precision: str | None = None
    seeds: list[Seed] = Field(default=[0], min_length=1)
    data_seed: StrictInt = 0
    limit: Limit = Limits()
    settings: dict[str, Any] = Field(default_factory=dict)
    tasks: Annotated[dict[str, TaskEntry], BeforeValidator(_tasks_by_name), Field(min_length=1)]
    prompts: dict[str, str] = Field(default_factory=dict)
    starts: dict[str, StartEntry] = Field(default_factory=dict)
    baselines: Annotated[list[Rival], BeforeValidator(_listed)] = Field(default=[])
    train_rows: Annotated[list[Size], BeforeValidator(_listed)] = Field(default=[])
    race: bool = False
    race_budget: PositiveInt | None = None
    sources: list[str] | None = None
    targets: Annotated[list[str], Field(min_length=1)] | None = None

    @property
    def source_names(self) -> list[str]:
        every = [*self.tasks, *self.prompts, *self.starts]
        return every if self.sources is None else self.sources

    @property
    def target_names(self) -> list[str]:
        return self.targets or list(self.tasks)

    @property
    def used_names(self) -> set[str]:
        sources = {part for name in self.source_names for part in self.line_of(name)}
        return sources | set(self.target_names)

    @property
    def trained_names(self) -> list[str]:
        """The prompts that the study can train from scratch."""
        return [*self.tasks, *(name for name, start in self.starts.items() if start.tasks)]

    def line_of(self, name: str) -> list[str]:
        """The name, and every task and prompt that it is made from."""
        start = self.starts.get(name)
        parts = [*start.tasks, *start.sources] if start else []
        return [name, *(origin for part in parts for origin in self.line_of(part))]

    def sources_for(self, target: str) -> list[str]:
        """Not one that has learned from the target's own rows."""
        return [name for name in self.source_names if target not in self.line_of(name)]

    def recipe_for(self, task: str) -> Recipe:
        """A prompt for several tasks trains by the settings of the first."""
        name = self.starts[task].tasks[0] if task in self.starts else task
        shared = named_recipe(self.recipe).override(self.settings, "settings")
        recipe = shared.override(self.tasks[name].settings, f"tasks.{name}.settings")
        budgeted = self.race and self.race_budget and name in self.target_names
        # A budget is for a validation split.
        return recipe.with_one_split() if budgeted else recipe

    def limits_for(self, task: str) -> dict[str, int | None]:
        return self.limit.model_dump() | self.tasks[task].limit.model_dump(exclude_none=True)

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for name in [*self.tasks, *self.prompts, *self.starts]:
            if not name.strip():
                raise ValueError("a task or prompt has a blank name. Give it one.")
            if name in self.tasks and name in self.prompts:
                raise ValueError(f"{name!r} is both a task and a prompt. Rename one.")
            if name in self.starts and (name in self.tasks or name in self.prompts):
                raise ValueError(f"{name!r} is both a start and a task or prompt. Rename one.")
        whole = [*self.trained_names, *self.prompts]
        lists: list[tuple[str, Sequence[object], Sequence[object]]] = [
            *((f"starts.{n}.tasks", s.tasks, [*self.tasks]) for n, s in self.starts.items()),
            *((f"starts.{n}.sources", s.sources, whole) for n, s in self.starts.items()),
            ("baselines", self.baselines, self.baselines),
            ("train_rows", self.train_rows, self.train_rows),
            ("sources", self.source_names, [*self.tasks, *self.prompts, *self.starts]),
            ("targets", self.target_names, list(self.tasks)),
            ("seeds", self.seeds, self.seeds),
        ]
        for key, names, known in lists:
            for item in names:
                if item not in known:
                    raise ValueError(
                        f"{key}: unknown name {item!r}. {suggest(str(item), map(str, known))}"
                    )
            if len(set(names)) < len(names):
                raise ValueError(f"{key}: an entry is repeated. List each once.")
        for name in self.tasks:
            self.recipe_for(name)
        return self


def _check_placement(document: Mapping[str, Any], path: Path) -> None:
    """A right key under the wrong heading must not be taken for a misspelling."""
    tables: list[tuple[str, Any, type[Settings]]] = [
        ("", document, StudyFile),
        ("settings", document.get("settings"), AllSettings),
        *(
            (f"{heading}.{name}", table, schema)
            for heading, schema in (("tasks", TaskEntry), ("starts", StartEntry))
            if isinstance(document.get(heading), dict)
            for name, table in document[heading].items()
        ),
    ]
    for name, table, schema in tables:
        for key in table if isinstance(table, dict) else ():
            if key in schema.model_fields:
                continue
            if key in AllSettings.model_fields:
                heading = f"{name}.settings" if name else "settings"
                raise InputError(f"{path}: {key} is a setting. Put it under [{heading}].")
            if key in StudyFile.model_fields:
                raise InputError(
                    f"{path}: {key} stands below [{name}], and so is part of it. Move it above "
                    "the first heading."
                )


def read_study_file(
    path: Path, *, settings: Mapping[str, Any], limit: int | None, replacements: Mapping[str, Any]
) -> StudyFile:
    """Read the file, apply the caller's overrides, and make its paths relative to its folder."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(
            f"Cannot read the study file {path}: {error.strerror}. Check the path."
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}. Correct it there.") from None
    _check_placement(document, path)
    study = validate(StudyFile, document, str(path))

    def located(name: str) -> str:
        return str(path.parent / Path(name).expanduser())

    def located_data(data: str) -> str:
        listed = data in CATALOG and not Path(located(data)).exists()
        return data if listed or data.startswith(HUB_PREFIX) else located(data)

    def located_prompt(file: str) -> str:
        named = is_built_in(file) or (is_hub_id(file) and not Path(located(file)).exists())
        return file if named else located(file)

    document |= {key: value for key, value in replacements.items() if value is not None}
    document["prompts"] = {name: located_prompt(file) for name, file in study.prompts.items()}
    if study.model and Path(located(study.model)).is_dir():
        document["model"] = located(study.model)
    named_recipe("default").override(settings)  # So that their mistakes are not laid to the file.
    unset = {"steps": "none"} if "epochs" in settings else {}
    document["tasks"] = {
        name: {
            **task.model_dump(),
            "data": located_data(task.data),
            "settings": {**task.settings, **unset, **settings},
            **({} if limit is None else {"limit": limit}),
        }
        for name, task in study.tasks.items()
    }
    return validate(StudyFile, document, str(path))
