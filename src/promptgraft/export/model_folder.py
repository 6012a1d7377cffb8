"""The files of an exported model, and how they take their place without any being lost."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from promptgraft.errors import InputError
from promptgraft.outputs import check_writable
from promptgraft.prompts.foreign import ADAPTER_CONFIG

PROMPTS = "prompts.json"
CARD = "README.md"
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
GENERATION = "generation_config.json"
ADDED_TOKENS = "added_tokens.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
SENTENCEPIECE = ("spiece.model", "tokenizer.model")

# In the order of their arrival. The first marks the folder as an export, and nothing loads
# without the last, so a folder that a kill left half-filled is never served.
_FILES = (
    *(PROMPTS, CARD, WEIGHTS, GENERATION, ADDED_TOKENS, *SENTENCEPIECE, "tokenizer.json"),
    *(TOKENIZER_CONFIG, "chat_template.jinja", "additional_chat_templates", CONFIG),
)
_STAGE = ".promptgraft.partial"
_RUST_ERRNO = re.compile(r"\(os error (\d+)\)")  # safetensors and tokenizers raise no OSError.


def check_destination(folder: Path, overwrite: bool) -> None:
    """`overwrite` replaces an earlier export, and never a file that may be the only copy."""
    listing = folder / PROMPTS
    exported = listing.is_file() and b'"token_ids"' in listing.read_bytes()
    for name in (ADAPTER_CONFIG, *(() if exported else _FILES)):
        if (folder / name).exists():
            raise InputError(
                f"{folder} holds {name}, and is no model that convert wrote. Name another folder."
            )
    for name in (PROMPTS, CARD):
        check_writable(folder / name, overwrite)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yields an empty folder, whose files then replace those of an earlier export. After any
    failure `folder` is as it was. The caller has claimed it."""
    stage = folder / _STAGE  # Inside, where it is on the same disk even if `folder` is a mount.
    new, old = stage / "new", stage / "old"
    try:
        shutil.rmtree(stage, ignore_errors=True)  # That of a killed command.
        new.mkdir(parents=True)
        old.mkdir()
        yield new
        for path in filter(Path.is_file, new.rglob("*")):
            shutil.copymode(new / CONFIG, path)  # safetensors lets only its owner read a file.
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        _exchange(folder, new, old)
    except Exception as error:
        found = None if isinstance(error, InputError) else _RUST_ERRNO.search(str(error))
        number = int(found[1]) if found else getattr(error, "errno", None)
        if not number:
            raise
        raise OSError(
            number, f"Cannot write {folder}: {os.strerror(number)}. Nothing in it has changed."
        ) from None
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _exchange(folder: Path, new: Path, old: Path) -> None:
    arriving = [*sorted({path.name for path in new.iterdir()} - {*_FILES}), *_FILES]
    moves = [(folder / name, old / name) for name in reversed(arriving)]
    moves += [(new / name, folder / name) for name in arriving]
    moves = [(source, target) for source, target in moves if os.path.lexists(source)]
    done = 0
    try:
        for source, target in moves:
            source.rename(target)
            done += 1
    except BaseException:
        for source, target in reversed(moves[: done + 1]):  # Ctrl-C may follow a rename at once.
            if not os.path.lexists(source):
                target.rename(source)
        raise
