"""What every public function does first: take the caller's values as Python programs really hold
them, keep other commands from its output, and leave the caller's torch modes outside."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from types import UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

import numpy as np

from promptgraft.errors import InputError
from promptgraft.inputs import naming_bad_paths
from promptgraft.outputs import claim
from promptgraft.progress import announce_unused

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_CELLS = ("question", "context", "candidate")  # Read as a table's cells are, so a number is text.
_KINDS = {
    int: "a whole number",
    float: "a number",
    str: "text",
    os.PathLike: "a path",
    Mapping: "a dictionary",
}

_inside: ContextVar[bool] = ContextVar("inside", default=False)  # One may call another.


def public(
    *, file: str | None = None, folder: str | None = None
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """`file` or `folder` names the argument that says where the function writes."""

    def decorate(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        signature = inspect.signature(function)

        @wraps(function)
        def guarded(*given: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
            call = signature.bind(*given, **named)
            for name, value in call.arguments.items():
                call.arguments[name] = _checked(name, value, signature.parameters[name].annotation)
            out = call.arguments.get(file or folder or "")
            path = None if out is None else Path(out).expanduser()
            if not _inside.get():
                _warn_of_unused_arguments(call.arguments, file)
            outside = _inside.set(True)
            try:
                with naming_bad_paths(), claim(path, is_folder=not file), _plain_torch():
                    return function(*call.args, **call.kwargs)
            finally:
                _inside.reset(outside)

        return guarded

    return decorate


def _warn_of_unused_arguments(given: Mapping[str, Any], output: str | None) -> None:
    """`given` lacks the defaults. `output` names the argument that says where to write."""
    asked = {name: given[name] for name in ("device", "precision", "engine") if name in given}
    if given.get("ray") or given.get("workers"):  # Each loads a copy, on that device.
        asked.pop("device", None)
    model = given.get("model")
    for name, value in asked.items() if hasattr(model, "identity") else ():
        loaded = str(getattr(model, name))
        differs = value not in (None, False, "auto", loaded, loaded.partition(":")[0])
        reason = f"the model is already loaded, with {loaded}. Pass {name} to load_model"
        announce_unused([name], [(differs, [name], reason)])
    if output and given.get(output) is None and given.get("mistakes") is None:
        writing = ["overwrite"] * bool(given.get("overwrite"))
        writing += ["checkpoint_seconds"] * ("checkpoint_seconds" in given)
        announce_unused(writing, [(True, writing, f"with no {output} file, nothing is written")])


def _checked(name: str, value: Any, annotation: Any) -> Any:
    parts = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    kinds = {str if get_origin(part) is Literal else get_origin(part) or part for part in parts}
    allows_none = type(None) in kinds
    kinds.discard(type(None))
    if name in _CELLS or not kinds <= _KINDS.keys():  # The function itself sorts out the rest.
        return value.item() if isinstance(value, np.generic) else value
    value = _built_in(value)
    if value is None and allows_none:
        return None
    if isinstance(value, float) and int in kinds and value.is_integer():
        return int(value)
    if isinstance(value, int) and float in kinds:
        return value
    if not isinstance(value, tuple(kinds)):
        wanted = _KINDS[os.PathLike if os.PathLike in kinds else kinds.pop()]
        raise InputError(f"{name} is {value!r:.80}. Give {wanted}.")
    return value


def _built_in(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _built_in(item) for key, item in value.items()}
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.device):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value


@contextmanager
def _plain_torch() -> Iterator[None]:
    """A caller who has not imported torch has set no mode, and need not wait for the import."""
    with ExitStack() as modes:
        if torch := sys.modules.get("torch"):
            modes.enter_context(torch.inference_mode(False))
            modes.enter_context(torch.enable_grad())
            for device in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
                modes.enter_context(torch.autocast(device, enabled=False))
            if torch.get_default_device().type != "cpu":
                modes.enter_context(torch.device("cpu"))
            if (dtype := torch.get_default_dtype()) != torch.float32:
                modes.callback(torch.set_default_dtype, dtype)
                torch.set_default_dtype(torch.float32)
        yield
