"""The sources that ship, and `builtin:NAME` wherever a prompt is wanted."""

import json
from pathlib import Path

import numpy as np
import pytest
from tiny import FAST, colour_rows, write_rows

import promptgraft
from promptgraft import InputError, evaluate, list_sources, load_prompt, load_task, train
from promptgraft.prompts.builtin import FOLDER, BuiltInSource, task_marks
from promptgraft.prompts.prompt import tensor_digest
from promptgraft.search.request import suitable_sources
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task
from promptgraft.training.batches import Batches
from promptgraft.training.starts import Start
from tools.build_sources import SCORES
from tools.sources.recipes import CREDITS, FAMILIES, KINDS
from tools.sources.skills import SKILLS

ROWS = colour_rows(48)


@pytest.fixture(scope="module")
def source(tiny):
    return train(ROWS[:12], model=tiny, settings=FAST, baselines=False).prompt


def test_what_ships_is_small_helps_and_is_credited():
    assert sum(path.stat().st_size for path in FOLDER.rglob("*") if path.is_file()) < 8e6
    sources, notice = list_sources(), (FOLDER / "NOTICE.md").read_text(encoding="utf-8")
    assert len(sources) == len([*FOLDER.glob("*.safetensors")]) > 0
    for one in sources:
        prompt = load_prompt(one.name)
        record = prompt.provenance
        assert (one.model, one.layout) == (record.backbone.name, record.task.template)
        assert (one.digest, record.warnings) == (tensor_digest(prompt.tensor), ())
        assert one.model in {family.model for family in FAMILIES.values()}
        assert one.f1 > one.trivial_f1
        assert 0 < one.gain_interval[0] < one.f1 - one.bare_f1 < one.gain_interval[1]
        names = (own.name for own in (*record.task_records, *record.lineage))
        trained_on = {part for name in names for part in name.split(" + ")}
        assert trained_on == {credit.task for credit in one.data}
        for credit in one.data:
            assert f"| {credit.title} | {credit.makers} | {credit.licence} |" in notice
        if one.name.removeprefix("builtin:") not in SKILLS:
            assert any(task_marks(credit.task) & prompt.seen_rows for credit in one.data)


def test_a_source_ships_just_if_its_saved_score_earned_that():
    root = Path(__file__).parents[2]
    for name in (*SKILLS, *(f"{family}-{kind}" for family in FAMILIES for kind in KINDS)):
        saved = BuiltInSource.model_validate_json((root / SCORES / f"{name}.json").read_bytes())
        earned = saved.gain_interval[0] > 0 and saved.f1 > saved.trivial_f1
        assert (FOLDER / f"{name}.safetensors").exists() == earned


def test_no_recipe_uses_a_task_that_stands_for_a_users():
    from benchmarks.quality.tasks import SOURCES

    used = {task for kind in KINDS.values() for task in kind.rows}
    assert used == set(SOURCES) - {"ropes", "strategyqa", "arc_easy"}
    for_skills = {task for skill in SKILLS.values() for task in skill.data}
    assert for_skills == set(CREDITS) - used == {"snips", "clinc", "made-up"}


def test_sources_lists_them(cli):
    listed, text = cli("sources", "--json").json["sources"], cli("sources").out
    assert [one["name"] for one in listed] == [one.name for one in list_sources()]
    for one in list_sources():
        assert all(part in text for part in (one.name, one.model, f"{one.f1}", one.data[0].licence))


def test_the_name_works_wherever_a_prompt_does(cli, ship, source, tiny_folder, colours, tmp_path):
    name, out = ship("colours", source), tmp_path / "p.safetensors"
    quick = ["--steps", 1, "--no-baselines", "--overwrite", "--out", out]
    (tmp_path / "s.toml").write_text(f'tasks = ["colours.jsonl"]\nprompts.mine = "{name}"')
    for command in (
        ["ask", "What colour?", "--prompt", name],
        ["eval", colours, "--prompt", name, "--no-baselines"],
        ["select", colours, "--source", name, *quick],
        ["train", colours, "--from", name, *quick],
        ["similarity", name, out],
        ["forgetting", colours, "--before", name, "--after", out, "--split", "valid"],
        ["study", tmp_path / "s.toml", "--out", tmp_path / "study", "--plan"],
        ["convert", name, tmp_path / "model", "--to", "model"],
    ):
        result = cli(*command)
        assert result.code == 0, f"{command}\n{result.err}"
    assert load_prompt(out).provenance.parents[0].name == name
    assert [*json.loads((tmp_path / "model/prompts.json").read_text())] == ["colours"]
    with pytest.raises(InputError, match="Did you mean 'builtin:colours'"):
        load_prompt("builtin:colors")
    with pytest.raises(InputError, match="no such prompt file"):
        load_prompt(Path(name))


def test_a_score_on_the_sources_own_task_says_so(ship, source, tiny, tmp_path):
    """Even on rows that the source never saw, and through a prompt that descends from it."""
    name = ship("colours", source, rows=load_task(ROWS[12:16]).unsplit)
    other = [{**row, "question": f"{row['question']}?"} for row in ROWS]
    child = train(other, source=name, model=tiny, settings=FAST, baselines=False)

    def told(warnings):
        return any(f"has rows of Colours, and {name} was trained on" in text for text in warnings)

    def scored(rows, prompt):
        return evaluate(rows, prompt, model=tiny, baselines=False).all_warnings

    assert told(scored(ROWS[12:], name))
    assert told(scored(ROWS[12:], child.prompt))
    assert not told(child.warnings + scored(ROWS[16:], name))
    options = {"model": tiny, "settings": FAST, "baselines": False}
    assert told(train(ROWS[12:], source=name, **options).warnings)
    assert told(promptgraft.select(ROWS[12:], name, minutes=9, **options).training.warnings)
    write_rows(tmp_path / "qa.jsonl", ROWS[12:])
    (tmp_path / "s.toml").write_text(f'tasks = ["qa.jsonl"]\nprompts.mine = "{name}"')
    study = promptgraft.run_study(tmp_path / "s.toml", tmp_path / "out", model=tiny, settings=FAST)
    assert told(study.warnings)


def test_a_real_source_knows_its_data_sets_held_out_rows(shared):
    from promptgraft.prompts.builtin.overlap import same_task_warnings

    prompt = load_prompt("builtin:smollm2-extractive")
    assert same_task_warnings([prompt], load_task(shared / "data/squad/dev-v1.1.json"))
    assert not same_task_warnings([prompt], load_task(shared / "data/boolq/dev.jsonl"))


def test_a_task_gets_the_sources_of_its_kind(ship, source, tiny):
    blind = train(load_task(ROWS[:12], no_context=True), model=tiny, settings=FAST).prompt
    every = ship("all", source, formats=["extractive", "freeform", "multi-choice"])
    own = ship("span", source, formats=["extractive", "freeform"])
    abstains = ship("abstain", source, formats=["extractive", "freeform"], abstains=True)
    recall = ship("recall", blind, formats=["freeform"])

    def names(**options):
        task = load_task(ROWS, answer_format="freeform", **options)
        return [prompt.name for prompt in suitable_sources(task)]

    assert names() == [own, every]
    assert names(abstain=True) == [abstains, own, every]
    assert names(no_context=True) == [recall]


def test_batches_by_context_keep_its_questions_together_and_lose_no_row(tiny):
    rows = [{**row, "context": f"Note {n % 12}."} for n, row in enumerate(ROWS)]
    task = load_task({"train": rows, "valid": ROWS[:2], "test": ROWS[:2]}, answer_format="freeform")
    contexts = {}
    for together in (False, True):
        recipe = RECIPES["default"].override(FAST | {"batch_by_context": together})
        data = encode_task(task, tiny.tokenizer, recipe)
        batches = Batches(Start().spec(data, recipe=recipe, seed=0))
        epoch = [[row.example for row in batches.at(step)[0]] for step in range(12)]
        assert {row for batch in epoch for row in batch} == set(task.splits["train"])
        contexts[together] = np.mean([len({row.context for row in batch}) for batch in epoch])
    assert contexts[True] == 1 < 3 < contexts[False]
