"""A program written against commit 6743da7 keeps working. Anything optional may be added."""

import json
import tomllib

import openpyxl
import pytest
import released_surface as surface
from version_1 import VERSION_1, stored_model

import promptgraft

RELEASED = json.loads((VERSION_1.with_name("version-2") / "surface.json").read_text())

IN_THE_CHANGELOG = {"scoring": "values"}

# None is the default recipe's value.
OTHER_SETTINGS = {
    **{"prompt_length": 4, "start": "normal", "random_baseline": "uniform", "learning_rate": 0.01},
    **{"relative_rate": False, "schedule": "constant", "beta1": 0.8, "beta2": 0.9, "eps": 1e-7},
    **{"weight_decay": 0.1, "inherit_optimizer": True, "dropout": True, "batch_size": 2},
    **{"micro_batch_size": 1, "epochs": 2, "steps": 1, "validate_every": 7, "max_valid_rows": 5},
    **{"keep_by": "f1", "patience": 2, "min_steps": 1, "known_weight": 0.5, "beams": 2},
    **{"max_input_tokens": 99, "max_answer_tokens": 5, "rank_closed_sets": False},
    **{"length_penalty": 0.5, "no_repeat_ngram": 2, "tidy_spaces": True},
    **{"batch_by_context": True, "shuffle_options": False, "compare_options": True, "folds": 2},
    **{"few_rows": 7, "written_rate": 0.5, "max_task_rows": 9, "lora_rate": 0.1, "lora_rank": 2},
    **{"choose_layout": False, "prompt_place": "first", "long_contexts": "cut", "max_windows": 2},
    **{"rank_by": "per_token", "scoring": "squad"},
}

EVERY_STUDY_KEY = f"""
model = '{surface.MODEL}'
recipe = "paper"
engine = "transformers"
precision = "fp32"
seeds = [3]
data_seed = 5
limit = {{ train = 4, valid = 3, test = 2 }}
race = true
race_budget = 4
sources = ["earlier"]
baselines = ["in_context"]
train_rows = []
starts = {{}}
targets = ["quiz"]
settings = {{ steps = 1, prompt_length = 2 }}
prompts = {{ earlier = '{surface.PAPER}' }}

[tasks.quiz]
data = "quiz.xlsx"
sheet = "rows"
encoding = "utf-8"
columns = {{ question = "Asked", choices = ["One", "Two"], answer = "Right" }}
answer_format = "multi-choice"
labels = "from-1"
evidence = "none"
no_context = true
no_header = false
abstain = false
no_answer_markers = []
template = "{{question}} choice: {{choices}}"
limit = 2
settings = {{ beams = 2 }}
"""


def breaks(released, current):
    """How the parameters or flags of each function or command fail an earlier caller."""
    found = [f"{name} is gone" for name in released.keys() - current.keys()]
    for owner in released.keys() & current.keys():
        then, now = released[owner], current[owner]
        found += [f"{owner}: {name} is gone" for name in then.keys() - now.keys()]
        for name, facts in now.items():
            earlier = then.get(name, {})
            if facts.get("required") and not earlier.get("required"):
                found.append(f"{owner}: {name} is required")
            found += [
                f"{owner}: {name} had {fact} {value!r}"
                for fact, value in earlier.items()
                if not _still_holds(fact, value, facts)
            ]
    return found


def _still_holds(fact, value, facts):
    if fact == "choices":
        return set(value) <= set(facts.get(fact, value))
    return fact == "required" or (fact in facts and facts[fact] == value)


def lost(released, current):
    return {
        route: gone
        for route, names in released.items()
        if (gone := set(names.split("|")) - set(current.get(route, "").split("|")))
    }


@pytest.mark.parametrize(
    ("changed", "allowed"),
    [
        (lambda a, b=1, *, c=2, new=0: None, True),
        (lambda a=None, b=1, c=2: None, True),
        (lambda a, b=1, *, c=2, new: None, False),
        (lambda a, new=0, b=1, *, c=2: None, False),
        (lambda a, b=1, *, renamed=2: None, False),
        (lambda a, b=1, *, c=3: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, /, b=1, *, c=2: None, False),
    ],
)
def test_only_additions_pass_the_comparison(changed, allowed):
    released = {"f": surface.parameters(lambda a, b=1, *, c=2: None)}
    assert (not breaks(released, {"f": surface.parameters(changed)})) == allowed


def test_names():
    current = surface.names()
    for name, caught_by in RELEASED["names"].items():
        assert set(caught_by) <= set(current[name])


def test_parameters():
    # On a GPU their default is now bf16, as the changelog says.
    changed = [f"{name}: precision had default \"'fp32'\"" for name in ("select", "train")]
    assert sorted(breaks(RELEASED["signatures"], surface.signatures())) == changed


def test_commands_and_flags():
    hidden = ["check: --seed is gone", "eval: --seed is gone"]  # No page showed them.
    changed = [f"{name}: --precision had default 'fp32'" for name in ("select", "train")]
    assert sorted(breaks(RELEASED["commands"], surface.commands())) == hidden + changed


def test_members_of_results(tmp_path):
    gone = lost(RELEASED["results"], surface.results(tmp_path / "results"))
    assert set().union(*gone.values()) == {"span_as_written()", "began_in_version"}  # Undocumented.


def test_json_keys_and_columns(tmp_path):
    current = surface.outputs(tmp_path)
    assert lost(RELEASED["outputs"]["keys"], current["keys"]) == {}
    for file, columns in RELEASED["outputs"]["columns"].items():
        assert current["columns"][file][: len(columns)] == columns


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_recipe_keeps_its_values(recipe):
    released, current = RELEASED["settings"][recipe], surface.settings(recipe)
    changed = {name: current[name] for name in released if current[name] != released[name]}
    assert changed == (IN_THE_CHANGELOG if recipe == "default" else {})


def test_every_setting_can_be_given():
    defaults = RELEASED["settings"]["default"]
    assert all(OTHER_SETTINGS[name] != value for name, value in defaults.items())
    current = surface.trained_settings("default", OTHER_SETTINGS, source=surface.PAPER)
    assert {name: current[name] for name in defaults} == OTHER_SETTINGS | {
        "compare_options": False  # The record has what was done, and these rows have no options.
    }


def test_every_key_of_a_study_file(tmp_path):
    document, keys = tomllib.loads(EVERY_STUDY_KEY), RELEASED["study keys"]
    assert (set(document), set(document["tasks"]["quiz"])) == (set(keys["top"]), set(keys["task"]))
    book = openpyxl.Workbook()
    book.active.append(["Not this sheet"])
    sheet = book.create_sheet("rows")
    sheet.append(["Asked", "One", "Two", "Right"])
    for number in range(40):
        sheet.append([f"What colour is door {number}?", "red", "blue", 1 + number % 2])
    book.save(tmp_path / "quiz.xlsx")
    (tmp_path / "study.toml").write_text(EVERY_STUDY_KEY, encoding="utf-8")

    study = promptgraft.run_study(tmp_path / "study.toml", tmp_path / "out", progress=False)
    manifest, quiz = study.manifest, study.manifest.tasks["quiz"]
    for key in ("recipe", "engine", "precision", "seeds", "data_seed", "sources", "targets"):
        assert getattr(manifest, key) == document[key]
    assert (len(manifest.races), quiz.answer_format, quiz.evidence) == (1, "multi-choice", "none")
    assert quiz.rows == {"train": 2, "valid": 2, "test": 2}
    (transfer,) = (score for score in study.scores if score.kind == "transfer")
    record = promptgraft.load_prompt(transfer.prompt).provenance
    assert (record.settings["steps"], record.settings["beams"]) == (1, 2)
    assert record.task.template == document["tasks"]["quiz"]["template"]


def test_a_study_file_may_list_paths(tmp_path):
    paths = [str(VERSION_1 / "data" / name) for name in ("colours", "choice")]
    (tmp_path / "study.toml").write_text(f"limit = 2\ntasks = {paths}", encoding="utf-8")
    plan = promptgraft.plan_study(tmp_path / "study.toml", model=stored_model("t5"), progress=False)
    assert (plan.training_runs, {run.target for run in plan.runs}) == (4, {"colours", "choice"})
