"""Describe the public surface as plain data. `fixtures/version-2/surface.json` is the release's."""

import csv
import inspect
import io
import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import fields, is_dataclass

from pydantic import BaseModel
from typer.main import get_command
from version_1 import VERSION_1, stored_model

import promptgraft
from promptgraft.cli import app, main

MODEL, STUDY = VERSION_1 / "models/t5", VERSION_1 / "studies/default"
COLOURS, CHOICE = VERSION_1 / "data/colours", VERSION_1 / "data/choice"
DEFAULT, PAPER, TRANSFER = (
    VERSION_1 / f"prompts/{name}.safetensors" for name in ("default", "paper", "transfer")
)
ONE_STEP = {"steps": 1, "prompt_length": 4, "max_answer_tokens": 4}


def describe(folder):
    return {
        "names": names(),
        "signatures": signatures(),
        "commands": commands(),
        "settings": {recipe: settings(recipe) for recipe in ("default", "paper")},
        "results": results(folder / "results"),
        "outputs": outputs(folder / "outputs"),
    }


def names():
    """Each public name, with the built-in errors that catch it."""
    return {
        name: [base.__name__ for base in getattr(value, "__mro__", ()) if _is_built_in_error(base)]
        for name in promptgraft.__all__
        for value in [getattr(promptgraft, name)]
    }


def _is_built_in_error(base):
    return base.__module__ == "builtins" and issubclass(base, Exception)


def signatures():
    public = {name: getattr(promptgraft, name) for name in promptgraft.__all__}
    found = {name: value for name, value in public.items() if inspect.isfunction(value)}
    found |= {name: public[name] for name in ("Example", "Task", "Prompt")}
    found |= {"Task.options": promptgraft.Task.options, "cli.main": main}
    return {name: parameters(function) for name, function in found.items()}


def parameters(function):
    found = {}
    for position, (name, given) in enumerate(inspect.signature(function).parameters.items()):
        found[name] = {"by name": given.kind in (given.POSITIONAL_OR_KEYWORD, given.KEYWORD_ONLY)}
        if given.kind in (given.POSITIONAL_ONLY, given.POSITIONAL_OR_KEYWORD):
            found[name]["position"] = position
        if given.default is not given.empty:
            found[name]["default"] = repr(given.default)
        elif given.kind not in (given.VAR_POSITIONAL, given.VAR_KEYWORD):
            found[name]["required"] = True
    return found


def commands():
    group = get_command(app)
    return {name: _flags(command) for name, command in {"": group, **group.commands}.items()}


def _flags(command):
    found, arguments = {}, [p for p in command.params if p.param_type_name == "argument"]
    for given in command.params:
        facts = {"required": True} if given.required else {"default": _default(given.default)}
        if given.multiple or given.nargs == -1:
            facts["many"] = True
        kind = getattr(given, "type", None) or given.type_descriptor  # By the version of Typer.
        if choices := getattr(kind, "choices", None):
            facts["choices"] = list(choices)
        if given in arguments:
            found[f"argument {arguments.index(given)}"] = facts
        else:
            found |= dict.fromkeys(given.opts, facts | {"switch": bool(given.is_flag)})
            found |= dict.fromkeys(given.secondary_opts, facts | {"switch": "off"})
    return found


def _default(value):
    return json.loads(json.dumps(value, default=str))


def trained_settings(recipe, given, source=None):
    options = {"recipe": recipe, "settings": given, "source": source, "progress": False}
    training = promptgraft.train(COLOURS, model=stored_model("t5"), limit=2, **options)
    return training.prompt.provenance.settings


def settings(recipe):
    """From two short runs, since the settings that shorten one hide their own values."""
    stalled = trained_settings(recipe, {"learning_rate": 1e-20, "patience": 1, "min_steps": 0})
    return trained_settings(recipe, {"steps": 1}) | {"steps": stalled["steps"]}


def results(folder):
    """The members of everything that the functions return, by the route that reaches it."""
    model = stored_model("t5")
    quiet = {"model": model, "progress": False}
    short = {**quiet, "settings": ONE_STEP, "limit": 2}
    scores = folder / "scores.csv"
    folder.mkdir()
    scores.write_text("kind,source,target,em,f1\nvanilla,,colours,50,50\n")
    returned = {
        "list_tasks": promptgraft.list_tasks(),
        "load_task": promptgraft.load_task(CHOICE),
        "load_prompt": [promptgraft.load_prompt(path) for path in (PAPER, TRANSFER)],
        "check": promptgraft.check(CHOICE, model=model),
        "train": promptgraft.train(COLOURS, **short),
        "select": promptgraft.select(CHOICE, [DEFAULT], **short),
        "evaluate": promptgraft.evaluate(COLOURS, DEFAULT, **quiet),
        "ask_all": promptgraft.ask_all(COLOURS / "valid.jsonl", DEFAULT, **quiet),
        "forgetting": promptgraft.forgetting(COLOURS, DEFAULT, PAPER, **quiet),
        "similarity": promptgraft.similarity([DEFAULT, PAPER], model=model),
        "plan_study": promptgraft.plan_study(STUDY / "study.toml", **short),
        "read_study": promptgraft.read_study(STUDY),
        "report": promptgraft.report(scores, folder / "report"),
    }
    # The rest of a loaded model is the engine's own business.
    shown = [name for name in ("identity", "device", "engine", "precision") if hasattr(model, name)]
    returned["load_model"] = {name: getattr(model, name) for name in shown}
    return members(returned)


def outputs(folder):
    """The keys of each command's `--json`, and the keys and columns of the files it writes."""
    model = ["--model", MODEL]
    short = [*model, "--steps", 1, "--prompt-length", 4, "--limit", 2]
    study, paper = ["study", STUDY / "study.toml", *short], VERSION_1 / "studies/paper"
    runs = {
        "tasks": ["tasks"],
        "check": ["check", CHOICE, *model],
        "train": ["train", COLOURS, "--out", folder / "trained.safetensors", *short],
        "select": ["select", CHOICE, "--source", DEFAULT, "--out", folder / "won.safetensors"],
        "eval": ["eval", COLOURS, "--prompt", DEFAULT, "--predictions", folder / "eval.jsonl"],
        "ask": ["ask", "What colour is the door?", "--prompt", DEFAULT, *model],
        "ask --file": ["ask", "--file", COLOURS / "valid.jsonl", "--out", folder / "ask.csv"],
        "forgetting": ["forgetting", COLOURS, "--before", DEFAULT, "--after", PAPER, *model],
        "similarity": ["similarity", DEFAULT, PAPER, *model],
        "convert": ["convert", DEFAULT, folder / "converted.safetensors"],
        "study --plan": [*study, "--plan"],
        "study": [*study, "--out", folder / "study"],
        "demo": ["demo", "--out", folder / "demo", *short],
        "report": ["report", STUDY, "--compare", paper, "--out", folder / "report"],
    }
    runs["select"] += short
    runs["eval"] += model
    runs["ask --file"] += model
    found = {name: printed(*arguments) for name, arguments in runs.items()}
    found["summary.json"] = json.loads((folder / "report/summary.json").read_bytes())
    found["eval --predictions"] = json.loads((folder / "eval.jsonl").read_text().splitlines()[0])
    headers = {"scores.csv": folder / "study/scores.csv", "ask --out": folder / "ask.csv"}
    return {
        "keys": members(found),
        "columns": {
            name: next(csv.reader(path.read_text(encoding="utf-8-sig").splitlines()))
            for name, path in headers.items()
        },
    }


def printed(*arguments):
    with redirect_stdout(io.StringIO()) as out:
        try:
            main([*map(str, arguments), "--json"])
        except SystemExit as stop:
            if stop.code:
                raise AssertionError(f"{arguments} ended with status {stop.code}") from None
    return json.loads(out.getvalue())


def members(values):
    """For each route such as `evaluate.results[]`, the attributes or `[keys]` found there."""
    found = defaultdict(set)

    def visit(route, value):
        if route.endswith("[unavailable]"):  # Its keys are prose.
            return
        if type(value).__module__.startswith("promptgraft"):
            for name in _attributes(value):
                member = getattr(value, name)
                found[route].add(f"{name}()" if inspect.ismethod(member) else name)
                visit(f"{route}.{name}", member)
        elif isinstance(value, Mapping):
            for key, member in value.items():
                found[route].add(f"[{key}]")
                visit(f"{route}[{key}]", member)
        elif isinstance(value, list | tuple):
            for item in value:
                visit(f"{route}[]", item)

    for name, value in values.items():
        visit(name, value)
    return {route: "|".join(sorted(names)) for route, names in found.items()}


def _attributes(value):
    names = {*dir(value), *(field.name for field in (fields(value) if is_dataclass(value) else ()))}
    if isinstance(value, BaseModel):
        names -= set(dir(BaseModel)) - {"model_dump"}
    return sorted(name for name in names if not name.startswith("_"))
