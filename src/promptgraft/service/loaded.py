"""The prompts that are being served, kept in step with their files."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from promptgraft.backbones.for_prompts import Hardware, Model, as_backbone
from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Question
from promptgraft.errors import InputError, first_line, suggest
from promptgraft.inference.predictor import Predictor
from promptgraft.inference.saved_prompts import answering_recipe, laid_out_for, predictor_of
from promptgraft.progress import announce, logger
from promptgraft.prompts.builtin import PREFIX
from promptgraft.prompts.files import find_prompt, is_prompt
from promptgraft.prompts.prompt import Prompt, check_backbone

Place = str | Path  # A text may also name a built-in source, or an adapter on the hub.
_Stamp = tuple[tuple[int, ...], ...]  # It changes whenever the file does.
_RETRY_SECONDS = 60


class UnknownPromptError(InputError):
    pass


@dataclass(frozen=True, eq=False)
class Served:
    prompt: Prompt
    model: Backbone
    _predictors: dict[tuple[bool, bool], Predictor] = field(default_factory=dict)

    def predictor(self, question: Question) -> Predictor:
        """Its layout depends only on whether the question has choices or a candidate."""
        kind = bool(question.choices), bool(question.candidate)
        if kind not in self._predictors:
            recipe = answering_recipe(self.prompt, None, None)
            laid_out = laid_out_for(self.prompt, [question], None, recipe, None)
            self._predictors[kind] = predictor_of(self.prompt, self.model.tokenizer, *laid_out)
        return self._predictors[kind]


class LoadedPrompts:
    def __init__(self, places: Sequence[Place], model: Model | None, hardware: Hardware) -> None:
        """`model` is for the prompts that fit it, and for those that name none."""
        self._places, self._hardware = [*map(_settled, places)], hardware
        self._folders = {p for p in self._places if isinstance(p, Path) and _is_folder(p)}
        self._retry_at: dict[str, float] = {}
        self._seen: dict[str, tuple[Place, _Stamp]] = {}
        self._rivals: set[Place] = set()
        self.served: Mapping[str, Served] = {}  # Replaced whole, so that any thread may read it.
        self.stale: frozenset[str] = frozenset()  # Their files have since been damaged.
        files: dict[str, Place] = {}
        for name, place in self._files():
            if not _is_same(files.setdefault(name, place), place):
                raise InputError(f"{files[name]} and {place} would both be {name!r}. Rename one.")
        if not files:
            raise InputError(f"There is no prompt in {', '.join(map(str, places)) or 'that'}.")
        self._seen = {name: (place, _stamp(place)) for name, place in files.items()}
        prompts = {name: find_prompt(place) for name, place in files.items()}  # Before a download.
        self._given = None if model is None else as_backbone(model, [*prompts.values()], hardware)
        for name, prompt in prompts.items():
            self._serve(name, prompt)

    def find(self, name: str | None) -> Served:
        """A lone prompt needs no name."""
        if not (served := self.served):
            raise UnknownPromptError("No prompt is loaded.")
        if name is None and len(served) == 1:
            return next(iter(served.values()))
        if name is None:
            raise InputError(f"Name the prompt. {suggest('', served)}")
        if name not in served:
            raise UnknownPromptError(
                f"There is no prompt {name[:100]!r}. {suggest(name[:100], served)}"
            )
        return served[name]

    def refresh(self) -> None:
        """Take in new and changed files, and drop those that are gone."""
        holders = {place for place, _ in self._seen.values()}
        files: dict[str, Place] = {}
        for name, place in sorted(self._files(), key=lambda one: one[1] not in holders):
            if not _is_same(files.setdefault(name, place), place) and place not in self._rivals:
                logger.warning("%s is not served, since another prompt has its name.", place)
                self._rivals.add(place)
        for name in self._seen.keys() - files.keys():
            del self._seen[name]
            self.served = {other: one for other, one in self.served.items() if other != name}
            self.stale -= {name}
            logger.info("%s is gone, and is served no more.", name)
        for name, place in files.items():
            seen, now = (place, _stamp(place)), time.monotonic()
            if self._seen.get(name) == seen and now < self._retry_at.get(name, math.inf):
                continue
            self._seen[name] = seen
            self._retry_at.pop(name, None)
            try:
                prompt = find_prompt(place)
                self._retry_at[name] = now + _RETRY_SECONDS  # Its model may yet be had.
                self._serve(name, prompt)
                del self._retry_at[name]
                logger.info("Serving %s from %s.", name, place)
            except Exception as error:  # Whatever is wrong with one file, the others go on.
                self.stale |= {name} & self.served.keys()
                kept = " The earlier prompt goes on serving." * (name in self.served)
                logger.warning("%s was not loaded. %s%s", name, first_line(error), kept)

    def _files(self) -> Iterator[tuple[str, Place]]:
        for place in self._places:
            path = Path(place)
            if place in self._folders:  # If it is gone, the error leaves its prompts serving.
                inside = sorted(one for one in path.iterdir() if not one.name.startswith("."))
                yield from ((_name(one), one) for one in inside if is_prompt(one))
            else:
                yield _name(path), place

    def _serve(self, name: str, prompt: Prompt) -> None:
        model = self._model_for(prompt)
        announce(check_backbone(prompt, model.identity))
        announce(prompt.provenance.privacy if prompt.provenance else [])
        lean = replace(prompt, name=name, start=None, optimizer=None, seen_rows=frozenset())
        served = Served(lean, model)
        served.predictor(Question("", ""))  # A record that cannot be used shows now.
        self.served, self.stale = {**self.served, name: served}, self.stale - {name}

    def _model_for(self, prompt: Prompt) -> Backbone:
        """One that is loaded, if it can be. A model is freed with the last of its prompts."""
        models = [*filter(None, [self._given]), *(one.model for one in self.served.values())]
        if record := prompt.provenance:
            fitting = [one for one in models if one.identity.weights == record.backbone.weights]
        else:
            fitting = [one for one in models if one.identity.name == prompt.model_name]
            fitting += filter(None, [self._given])
        if not (fitting or prompt.backbone_name):
            raise InputError(f"{prompt.name} does not name its model. Give that with --model.")
        return fitting[0] if fitting else as_backbone(None, [prompt], self._hardware)


def _settled(place: Place) -> Place:
    """What is local at the start stays so. Its name is never looked up on the hub."""
    return path if (path := Path(place).expanduser()).exists() else place


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not is_prompt(path)


def _name(path: Path) -> str:
    is_file = is_prompt(path) and not path.is_dir()
    return path.stem if is_file else path.resolve().name.removeprefix(PREFIX)


def _is_same(one: Place, other: Place) -> bool:
    return one == other or Path(one).resolve() == Path(other).resolve()


def _stamp(place: Place) -> _Stamp:
    path = Path(place)
    try:
        found = [one.stat() for one in (sorted(path.iterdir()) if path.is_dir() else [path])]
    except OSError:
        return ()
    return tuple((one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in found)
