"""Arguments that a public function ignores, judged from the call alone."""

from collections.abc import Mapping
from typing import Any

from promptgraft.progress import announce_unused

_LEFT_OPEN = (None, False, "auto")


def warn_of_unused_arguments(given: Mapping[str, Any], output: str | None) -> None:
    """`given` lacks the defaults. `output` names the argument that says where to write."""
    asked = {name: given[name] for name in ("device", "precision", "engine") if name in given}
    if given.get("ray") or given.get("workers"):  # Each loads its own copy, on that device.
        asked.pop("device", None)
    model = given.get("model")
    for name, value in asked.items() if hasattr(model, "identity") else ():
        own = str(getattr(model, name))
        differs = value not in (*_LEFT_OPEN, own, own.partition(":")[0])
        reason = f"the model is already loaded, with {own}. Pass {name} to load_model"
        announce_unused([name], [(differs, [name], reason)])
    if output and given.get(output) is None:
        writing = ["overwrite"] * bool(given.get("overwrite"))
        writing += ["checkpoint_seconds"] * ("checkpoint_seconds" in given)
        announce_unused(writing, [(True, writing, f"with no {output} file, nothing is written")])
