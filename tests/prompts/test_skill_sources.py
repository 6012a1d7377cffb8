"""The rows and the training of the sources that teach flan-t5-base its skills."""

import datetime
import re
from dataclasses import replace
from random import Random

import pytest
from tiny import FAST, colour_rows

from promptgraft import evaluate, load_task, train
from promptgraft.backbones.protocol import Query
from promptgraft.inference.losses import answer_losses
from tools.sources import lessons, skills, values
from tools.sources.meta_training import encoder_for, meta_train


def test_a_made_up_date_is_the_one_that_its_text_states():
    for seed in range(300):
        value = values.date(Random(seed))
        day = datetime.date.fromisoformat(value.rewritten["iso"])
        numbers = {*map(int, re.findall(r"\d+", value.written))}
        assert day.day in numbers
        assert numbers & {day.year, day.year % 100}
        assert day.month in numbers or f"{day:%b}".lower() in value.written.lower()
    assert values.in_words(342) == "three hundred and forty-two"


def test_a_copied_answer_stands_in_its_note_and_only_a_task_that_abstains_lacks_one():
    episodes = [
        lessons._from_notes(make, "copied", 4, Random(seed))
        for make in lessons._COPIED
        for seed in range(20)
    ]
    for one in episodes:
        assert all(
            answer.lower() in row.context.lower() for row in one.rows for answer in row.answers
        )
    assert {one.abstains for one in episodes if not all(row.answers for row in one.rows)} == {True}


def test_no_source_trains_on_a_trial_domain(shared):
    data = lessons.Data(shared / "data", "train")
    snips, clinc = (lessons._rows_by(data, task, "answer") for task in ("snips", "clinc"))
    assert (len(snips), len(clinc)) == (4, 6)


@pytest.fixture(scope="module")
def episode():
    return skills.SKILLS["flan-t5-base-values"].episode(None, 0)._replace(house=None)


def test_meta_training_teaches_the_shared_prompt(tiny, episode):
    def loss(prompt):
        rows = encoder_for(episode, tiny).encode(episode.rows)
        work = [[(Query(prompt, row.input), (row.target,))] for row in rows]
        return sum(one.sum() for one in answer_losses(tiny, work))

    def episode_at(number):
        return episode._replace(house="other" if number % 2 else None)

    assert loss(meta_train(tiny, episode_at, 12)) < loss(meta_train(tiny, episode_at, 0))


@pytest.mark.parametrize(("abstain", "layout"), [(False, "lettered"), (True, "unanswerable")])
def test_a_source_that_knows_two_layouts_gets_the_one_that_suits(tiny, episode, abstain, layout):
    source = skills.with_record(
        meta_train(tiny, lambda _: episode, 0), "flan-t5-base-values", tiny, 0
    )
    task = load_task(colour_rows(24), abstain=abstain, answer_format="extractive")
    settings = {key: value for key, value in FAST.items() if key != "prompt_length"}
    trained = train(task, source=source, model=tiny, settings=settings, baselines=False)
    scored = evaluate(task, source, model=tiny, baselines=False)
    assert trained.layout == layout
    assert not any(
        "trained in the layout" in text for text in trained.warnings + scored.all_warnings
    )
    in_that = evaluate(replace(task, template=layout), source, model=tiny, baselines=False)
    assert scored.results[0].predictions == in_that.results[0].predictions
    plain = replace(source, provenance=source.provenance.model_copy(update={"other_layouts": ()}))
    assert train(task, source=plain, model=tiny, settings=settings).layout == "lettered"
