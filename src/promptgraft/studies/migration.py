"""Find the stored jobs of an earlier format version whose results would be the same today."""

from typing import Any

from promptgraft.studies import job_files
from promptgraft.studies.store import Store
from promptgraft.training.keys import key_of


def earlier_names(store: Store) -> dict[str, str]:
    """From today's name of each such job to the name of its folder, which never changes."""
    names = {}
    for name, inputs in store.job_inputs():
        verb, tasks = name.partition("-")[0], [inputs, *inputs.get("tasks", [])[1:]]
        settings = [task["settings"] for task in tasks if "settings" in task]
        for own in settings:
            own.pop("micro_batch_size", None)  # Version 1 had it in its keys.
        names[key_of(verb, inputs).name] = name
        if verb in ("train", "race") and _went_by_loss_alone(store, name, settings[0]):
            for own in settings:
                own |= {"scoring": "values", "copy_spelling": True}
            names[key_of(verb, inputs).name] = name
    return names


def _went_by_loss_alone(store: Store, name: str, settings: dict[str, Any]) -> bool:
    """Under version 2's default rule. How answers are spelt and scored then did not shape it."""
    if settings.get("scoring") != "unicode" or "copy_spelling" in settings:
        return False
    if settings["keep_by"] != "loss" or "known_weight" in settings or not store.has(name):
        return False
    return name.startswith("race") or (
        job_files.read_provenance(store.job_folder(name)).abstain_below is None
    )
