"""Keep many prompts loaded, and ask them from any thread."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from promptgraft.api.asking import Answer
from promptgraft.api.boundary import public
from promptgraft.api.models import several
from promptgraft.api.tasks import PathLike
from promptgraft.backbones.for_prompts import Hardware, Model
from promptgraft.errors import InputError, TrainingError
from promptgraft.progress import announce
from promptgraft.service.loaded import LoadedPrompts
from promptgraft.service.service import QueueFullError, Service


class Answerer:
    """What `serve` does, without HTTP. Make one with `load_prompts`, and close it after use."""

    def __init__(self, service: Service) -> None:
        self._service = service

    @property
    def names(self) -> list[str]:
        return sorted(self._service.prompts.served)

    def ask(
        self,
        question: str = "",
        prompt: str | None = None,
        *,
        context: str | None = None,
        choices: Sequence[str] = (),
        candidate: str | None = None,
    ) -> Answer:
        """As `promptgraft.ask`, with the prompt's name. A lone prompt needs none.

        Questions that several threads ask at once share a batch, whatever their prompts.
        """
        given = {"prompt": prompt, "question": question, "context": context, "choices": choices}
        try:
            future = self._service.submit([given | {"candidate": candidate}])
        except QueueFullError as error:
            raise TrainingError(str(error)) from None
        ((asked, prediction),) = future.result()
        announce(asked.warnings)
        return Answer("", asked.question.question, *prediction[:3])

    def close(self) -> None:
        """Answer what has been asked, and stop."""
        self._service.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@public()
def load_prompts(
    prompts: PathLike | Iterable[PathLike],
    *,
    model: Model | None = None,
    device: str = "auto",
    precision: str = "fp32",
    engine: str = "auto",
) -> Answerer:
    """Load prompt files, or folders of them, and each of their models once.

    A prompt is named after its file, and is loaded again when that changes. `model` is needed only
    for prompts that do not say where theirs is.
    """
    return Answerer(Service(loaded_prompts(prompts, model, Hardware(device, precision, engine))))


def loaded_prompts(
    prompts: PathLike | Iterable[PathLike], model: Model | None, hardware: Hardware
) -> LoadedPrompts:
    given = several(prompts)
    places = [place for place in given if isinstance(place, str | os.PathLike)]
    if len(places) < len(given):
        raise InputError("A prompt is named after its file. Give the paths of files or folders.")
    return LoadedPrompts([p if isinstance(p, str) else Path(p) for p in places], model, hardware)
