"""`select` with nothing else, on tiny models."""

import json
import logging
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from tiny import COLOURS, FAST, colour_rows, write_rows

from promptgraft import InputError, Prompt, ask, evaluate, load_prompt, load_task, select, train
from promptgraft.backbones import hardware
from promptgraft.data.seen_rows import was_seen
from promptgraft.evaluation import held_out
from promptgraft.search import model_choice, running, screening, verdict
from promptgraft.search.verdict import BARE, EARLIER, NEAREST_MEAN, WINNER
from promptgraft.text.encoding import Encoder
from promptgraft.training import optimizer
from promptgraft.training.timing import RowSeconds


def mostly_green(rows):
    """As labels to rank, this is all that a random model can learn."""
    return [{**row, "answer": "green" if n % 4 else row["answer"]} for n, row in enumerate(rows)]


def many_rows(count, labels=4):
    return [
        {"question": "What colour?", "context": f"Anna has {n}.", "answer": f"red_{n % labels}"}
        for n in range(count)
    ]


ROWS = mostly_green(colour_rows(24))
SHORT = {"steps": 4, "prompt_length": 3, "max_answer_tokens": 4, "choose_layout": False}
AS_EXPERT = SHORT | {"prompt_length": 8}
SPEED = RowSeconds(training=0.1, loss=0.04, answering=0.06)


@pytest.fixture(scope="module")
def llama(other_model):
    return other_model("llama")


@pytest.fixture(scope="module")
def expert(tiny):
    """Trained on rows like the target's, and none of its own."""
    rows = [{**row, "question": f"So, {row['question']}"} for row in colour_rows(48)]
    settings = FAST | {"steps": 80, "prompt_length": 8, "choose_layout": False}
    task = load_task(mostly_green(rows), answer_format="categorical")
    return train(task, model=tiny, settings=settings, baselines=False).prompt


@pytest.fixture(autouse=True)
def steady_machine(monkeypatch):
    """Of a known speed, on which no time has gone. It has no embedding model."""
    monkeypatch.setattr(running, "time_rows", lambda *_: SPEED)
    monkeypatch.setattr(running, "time", SimpleNamespace(monotonic=lambda: 0.0))
    monkeypatch.setattr(running, "_embedder", lambda: None)


def scaled(prompt, factor):
    return replace(prompt, tensor=prompt.tensor * factor)


def labelled(rows):
    return load_task(rows, answer_format="categorical")


def test_one_command_finds_the_source_and_ask_answers(
    cli, ship, expert, tiny_folder, monkeypatch, tmp_path
):
    monkeypatch.setattr(model_choice, "USUAL_MODEL", str(tiny_folder))
    name, out = ship("colours", expert, formats=["categorical"]), tmp_path / "p.safetensors"
    ship("choice", scaled(expert, 2), formats=["multi-choice"])
    settings = [f"--set={key}={value}" for key, value in AS_EXPERT.items()] + [
        "--format=categorical"
    ]
    result = cli("select", write_rows(tmp_path / "qa.jsonl", ROWS), "--out", out, *settings)
    assert result.err.index("The plan is up to 4 step(s) on 24 rows") < result.err.index("loss")
    assert "builtin:choice" not in result.err
    for text in (BARE, "example(s) in the input", f"trained from {name}", "By label"):
        assert text in result.out
    record = load_prompt(out).provenance
    assert (record.backbone.name, record.parents[0].name) == (str(tiny_folder), name)
    assert ask(ROWS[0]["question"], out, context=ROWS[0]["context"]) in COLOURS


def test_with_no_source_it_is_the_training_of_train_on_every_row(tiny):
    settings = {"steps": 8, "max_answer_tokens": 4, "choose_layout": False}
    found = select(labelled(ROWS), model=tiny, settings=settings)
    alone = train(
        labelled(ROWS), model=tiny, settings=settings | {"prompt_length": 16}, all_rows=True
    )
    assert found.training.prompt.tensor.equal(alone.prompt.tensor)
    assert found.search.scores[WINNER] == found.training.validation == alone.validation
    assert found.search.scores[BARE] == alone.baselines["no prompt"]
    assert (found.race_steps, found.finishing_steps) == (3 * 3, 5)


@pytest.mark.parametrize("minutes", [None, 15])
def test_unsaved_prompts_of_one_task_are_told_apart(expert, tiny, minutes):
    given = {"model": tiny, "settings": SHORT, "minutes": minutes, "all_rows": True}
    sources = [scaled(expert, -1), expert]
    found = select(labelled(ROWS), sources, from_sources=scaled(expert, -2), **given)
    starts = [one.start for one in found.search.untrained] if minutes else []
    assert {f"rows ({n})" for n in (1, 2, 3)} <= {*starts, *(one.source for one in found.ranking)}
    assert "rows (2)" in found.winner


def test_every_kind_of_start_is_screened_and_only_the_best_is_trained(ship, llama):
    source = train(ROWS[:12], model=llama, settings=FAST, baselines=False).prompt
    one, two = ship("one", source), ship("two", scaled(source, 1.5))
    found = select(colour_rows(24, 5), model=llama, settings=SHORT, from_text="Say a colour.")
    losses = {own.start: own.loss for own in found.search.untrained}
    assert set(losses) == {one, two, "the written instruction"}
    assert {own.source for own in found.ranking} == {None, min(losses, key=losses.get)}
    without = select(colour_rows(24, 5), model=llama, settings=SHORT, built_in=False)
    assert (without.search.untrained, len(without.ranking)) == ([], 1)


@pytest.mark.parametrize(
    ("loss", "most_rows", "start"),
    [(0.3, 24, "builtin:best"), (0.3, 23, None), (0.55, None, None)],
    ids=["it helps", "a fresh one does as well", "the bare model does as well"],
)
def test_a_built_in_source_takes_the_fresh_prompts_place_only_if_it_helps(
    ship, expert, tiny, monkeypatch, loss, most_rows, start
):
    def costs(adapted, rows):
        is_best = adapted.prompt.equal(expert.tensor)
        return [0.5 if not len(adapted.prompt) else loss if is_best else loss + 0.1] * len(rows)

    monkeypatch.setattr(screening, "bounded_costs", costs)
    monkeypatch.setattr(verdict.Contest, "saved", WINNER)
    ship("best", expert, formats=["categorical"], most_rows=most_rows)
    ship("second", scaled(expert, 2), formats=["categorical"])
    found = select(labelled(ROWS), model=tiny, settings=AS_EXPERT, baselines=False)
    assert [one.source for one in found.ranking] == [start]
    other_length = select(labelled(ROWS), model=tiny, settings=SHORT, baselines=False)
    assert (other_length.search.untrained, len(other_length.training.prompt.tensor)) == ([], 3)
    beside_own = select(labelled(ROWS), model=tiny, settings=AS_EXPERT, from_text="Say green.")
    assert ("builtin:best" in [one.start for one in beside_own.search.untrained]) == (
        most_rows != 23
    )
    assert ("loss from 0.50 to 0.30" in found.training.method) == bool(start)


def test_beside_a_split_the_scored_rows_neither_train_nor_choose(tiny, monkeypatch):
    scored, real = [], running.scorecard
    monkeypatch.setattr(
        running, "scorecard", lambda *a, **k: scored.extend(a[0].examples) or real(*a, **k)
    )
    monkeypatch.setattr(verdict.Contest, "saved", WINNER)
    found = select(many_rows(400), model=tiny, settings=SHORT, baselines=False)
    prompt = found.training.prompt
    assert (found.training.n, found.training.folds) == (len(scored), None) == (72, None)
    assert not any(was_seen(row, prompt.seen_rows) for row in scored)
    rows = [{"question": e.question, "context": e.context, "answer": e.answers[0]} for e in scored]
    (again,) = evaluate(rows, prompt, model=tiny, baselines=False).results
    assert again.em == found.training.validation.em


@pytest.mark.parametrize("few_rows", [300, None])
@pytest.mark.parametrize("stop", [1, 4, -1])
def test_a_stopped_search_goes_on_with_its_plan(
    tiny, expert, few_rows, stop, monkeypatch, tmp_path
):
    out, settings = tmp_path / "p.safetensors", SHORT | {"few_rows": few_rows, "steps": 8}
    options = {"model": tiny, "settings": settings, "minutes": 2, "checkpoint_seconds": 0}
    every, again = [], []
    whole = select(labelled(ROWS), scaled(expert, -1), callback=every.append, **options)

    def interrupt(update):
        if update == every[stop]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        select(labelled(ROWS), scaled(expert, -1), out, callback=interrupt, **options)
    monkeypatch.setattr(running, "time_rows", None)
    resumed = select(labelled(ROWS), scaled(expert, -1), out, callback=again.append, **options)
    assert resumed.training.prompt.tensor.equal(whole.training.prompt.tensor)
    assert (resumed.search, resumed.ranking) == (whole.search, whole.ranking)
    assert len(again) < len(every)
    assert [path.name for path in tmp_path.iterdir()] == [out.name]


def test_a_short_time_is_named_and_its_plan_repeats_on_a_faster_machine(tiny, monkeypatch):
    options = {"settings": SHORT | {"steps": 24}}
    first = select(ROWS, model=tiny, minutes=0.3, **options)
    plan = first.search.plan
    assert f"give --minutes {plan.minutes_needed:g}." in first.search.advice
    whole = select(ROWS, model=tiny, minutes=plan.minutes_needed, **options).search
    assert (whole.plan.steps, whole.plan.minutes_needed) == (24, None)
    assert (plan.steps < 24, "--minutes" in whole.advice) == (True, False)
    monkeypatch.setattr(running, "time_rows", lambda *_: RowSeconds(1e-6, 1e-6, 1e-6))
    again = select(ROWS, repeat=first.training.prompt, **options)
    assert again.training.prompt.tensor.equal(first.training.prompt.tensor)
    assert again.search == first.search
    for rows, seed in ((ROWS, 3), (ROWS[:16], 0)):
        with pytest.raises(InputError, match="would not repeat it"):
            select(rows, repeat=first.training.prompt, seed=seed, **options)


def test_too_short_a_time_is_refused_with_one_that_does(tiny):
    with pytest.raises(InputError, match="Give at least --minutes") as refusal:
        select(ROWS, model=tiny, minutes=0.01, settings=SHORT)
    least = float(re.search(r"--minutes ([\d.]+)", str(refusal.value))[1])
    assert select(ROWS, model=tiny, minutes=least, settings=SHORT).search.plan.steps >= 2


@pytest.mark.parametrize(
    "rows", [colour_rows(32), many_rows(180, 60), many_rows(5000)], ids=["few", "labels", "many"]
)
def test_the_work_stays_within_the_time_and_uses_much_of_it(tiny, rows, monkeypatch):
    """Counted in rows, at the speed that the plan assumed."""
    seconds, encoded = [], []

    def count(owner, name, cost):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: cost(*given) or real(*given))

    def taught(_, lessons, *rest):
        seconds.append(SPEED.training * sum(len(lesson.rows) for lesson in lessons))

    count(optimizer, "accumulate_gradients", taught)
    count(held_out, "predict", lambda asked, _: seconds.append(SPEED.answering * len(asked)))
    count(Encoder, "encode", lambda _, examples: encoded.extend(examples))
    settings = {"max_answer_tokens": 4, "choose_layout": False, "patience": None}
    plan = select(rows, model=tiny, minutes=0.5, settings=settings, baselines=False).search.plan
    assert 0.5 * 30 < sum(seconds) <= 30 - SPEED.loss * plan.scored_rows * 2.5
    assert (plan.batch_size, len(encoded) < 1500) == (4, True)


def test_a_real_timing_gives_a_plan(tiny, monkeypatch):
    monkeypatch.undo()
    assert select(ROWS, model=tiny, settings=SHORT, minutes=10**4).search.plan.steps == 4


def test_it_stops_when_more_training_does_not_help_and_never_saves_a_random_start(tiny):
    settings = {"max_answer_tokens": 4, "choose_layout": False, "learning_rate": 1e-30}
    found = select(labelled(colour_rows(32)), model=tiny, settings=settings)
    assert (found.search.plan.steps, found.race_steps, found.finishing_steps) == (80, 3 * 15, 0)
    assert (found.search.saved, len(found.training.prompt.tensor)) == (BARE, 0)


def test_the_judged_rows_contexts_are_not_trained_on_by_their_fold(tiny, monkeypatch):
    fits, real = [], running.folds_for
    monkeypatch.setattr(running, "folds_for", lambda *given: fits.append(given) or real(*given))
    rows = [
        {"question": f"Is {n}?", "context": f"Note {n % 12}.", "answer": COLOURS[n % 2]}
        for n in range(120)
    ]
    select(rows, model=tiny, minutes=0.4, settings=SHORT | {"steps": 40}, baselines=False)
    (specs, judged), folds = fits[0], real(*fits[0])
    assert len(judged) < 40
    for fold, run in zip(folds.places, folds.runs(specs[0]), strict=True):
        held = {judged[row].example.context for row in fold}
        assert held.isdisjoint(row.example.context for row in run.data.rows["train"])


@pytest.fixture
def earlier(tiny, tmp_path):
    rows = [{"memo": row["context"], "kind": row["answer"], "by": "Ann"} for row in many_rows(40)]
    task, path = (
        load_task(rows[:20], columns={"answer": "kind", "context": "memo"}),
        tmp_path / "old.safetensors",
    )
    train(task, path, model=tiny, settings=SHORT, all_rows=True, baselines=False)
    return SimpleNamespace(path=path, rows=rows)


def test_an_update_is_judged_on_the_new_rows_and_keeps_every_label(cli, earlier, tmp_path):
    rows = [row for row in earlier.rows if row["kind"] != "red_0"]
    rows += [{"memo": f"Ben has {n}.", "kind": "blue", "by": "Ben"} for n in range(3)]
    file, out = write_rows(tmp_path / "more.jsonl", rows), tmp_path / "new.safetensors"
    flags = ["--update", earlier.path, "--steps", 8, "--out", out, "--json"]
    found = cli("select", file, *flags).json
    assert (found["training"]["n"], len(found["ranking"])) == (18, 1)
    assert "on 18 new rows it scores" in found["search"]["advice"]
    old, new = map(load_prompt, (earlier.path, out))
    assert new.provenance.task.labels == ("blue", *old.provenance.task.labels)
    unseen = [row for row in rows if row not in earlier.rows[:20]]
    right = [ask(row["memo"], old) == row["kind"] for row in unseen]
    assert found["search"]["scores"][EARLIER]["em"] == pytest.approx(100 * sum(right) / 18)


@pytest.mark.parametrize("question", [{}, {"question": "Where?"}])
def test_an_update_with_recurring_answers_stays_open(tiny, question):
    def rows(towns):
        return [
            {"text": f"Note {n} {len(set(towns))}", "answer": one} | question
            for n, one in enumerate(towns)
        ]

    old = train(rows([*"abcdefgh"]), model=tiny, settings=SHORT, baselines=False).prompt
    new = select(rows(["red", "blue"] * 4), update=old, model=tiny, settings={"steps": 2})
    assert (new.training.mode, new.training.prompt.provenance.task.labels) == ("generate", ())


def test_what_cannot_be_updated_is_refused_before_the_model_is_loaded(earlier):
    for rows, options, message in [
        (earlier.rows[:23], {}, "has 3 row.s. that .* has not seen"),
        (earlier.rows, {"from_text": "Say it."}, "Leave out the other starts"),
        (earlier.rows, {"recipe": "paper"}, "cross-validates"),
        (earlier.rows, {"update": Prompt("mine", torch.ones(2, 32))}, "does not record its rows"),
    ]:
        with pytest.raises(InputError, match=message):
            select(rows, **{"update": earlier.path, "model": "no/such-model"} | options)


def test_a_label_task_meets_the_embedding_classifier(tiny, monkeypatch):
    monkeypatch.undo()
    texts = {"food": "apple bread cheese soup rice cake", "animal": "dog cat horse wolf goat lion"}
    rows = [{"text": word, "label": label} for label in texts for word in texts[label].split()]
    found = select(rows, model=tiny, settings=SHORT).search
    assert found.scores[NEAREST_MEAN].em > 90
    assert "all-MiniLM-L6-v2 wins here" in found.advice
    assert (
        NEAREST_MEAN not in select(rows, model=tiny, settings=SHORT, baselines=False).search.scores
    )
    unlearnable = [{"text": f"Note {n * 7919 % 997}", "label": "xyz"[n % 3]} for n in range(12)]
    assert select(unlearnable, model=tiny, settings=SHORT).search.scores[NEAREST_MEAN].em < 60


def test_it_goes_on_without_an_embedding_model(tiny, caplog, monkeypatch, request):
    monkeypatch.undo()
    request.getfixturevalue("hub")
    caplog.set_level(logging.INFO, "promptgraft")
    assert NEAREST_MEAN not in select(labelled(ROWS), model=tiny, settings=SHORT).search.scores
    assert "goes on without that rival" in caplog.text


@pytest.fixture(params=["mt5", "llama"])
def empty(request, other_model, monkeypatch, tmp_path):
    out, model = tmp_path / "empty.safetensors", other_model(request.param)
    with monkeypatch.context() as patch:
        patch.setattr(verdict.Contest, "saved", BARE)
        task = load_task(ROWS, template="lettered")
        found = select(task, None, out, model=model, settings=SHORT)
    assert "The saved prompt has no tokens" in found.search.advice
    assert (found.winner, found.winner_file) == ("the bare model", None)
    return SimpleNamespace(path=out, model=model)


def test_a_prompt_of_no_tokens_works_everywhere(empty, cli, tmp_path):
    path, new = empty.path, write_rows(tmp_path / "new.jsonl", colour_rows(48, seed=9))
    assert load_prompt(path).tensor.shape == (0, 32)
    found = evaluate(new, path, baselines=False)
    assert (found.layout, found.results[0].f1) == ("lettered", found.baselines["no prompt"].f1)
    further = train(new, tmp_path / "q.safetensors", source=path, settings=FAST, baselines=False)
    assert (further.layout, len(further.prompt.tensor)) == ("lettered", 3)
    written = {"model": empty.model, "from_examples": 1, "settings": {"steps": 0}}
    joined, alone = (
        train(new, source=path, **written),
        train(load_task(new, template="lettered"), **written),
    )
    assert joined.prompt.tensor.equal(alone.prompt.tensor)
    with pytest.raises(InputError, match="would leave a fresh prompt random"):
        train(new, source=path, settings={"steps": 0})
    quick = ["--steps", 2, "--no-baselines", "--overwrite", "--out", tmp_path / "r.safetensors"]
    other, folder = further.prompt.name, empty.model.identity.name
    for command in (
        ["ask", "What colour?", "--prompt", path],
        ["similarity", path, other],
        ["forgetting", new, "--before", path, "--after", other],
        ["train", new, "--from", path, "--from", other, *quick],
        ["train", new, "--from", path, "--from-examples", 1, *quick],
        ["select", new, "--source", path, *quick],
        ["select", new, "--source", path, "--minutes", 1, "--model", folder, *quick],
        ["convert", path, tmp_path / "model", "--to", "model"],
        ["convert", path, tmp_path / "adapter", "--to", "peft"],
    ):
        result = cli(*command)
        assert result.code == 0, f"{command}\n{result.err}"
    served = json.loads((tmp_path / "model/prompts.json").read_text())["empty"]
    assert (served["token_ids"]["count"], served["layout"]) == (0, "lettered")
    assert "was trained" not in (tmp_path / "adapter/README.md").read_text().partition("##")[0]
    assert (
        load_prompt(tmp_path / "adapter").provenance.search == load_prompt(path).provenance.search
    )


def test_an_empty_matrix_that_names_no_model_is_no_prompt(tiny):
    with pytest.raises(InputError, match="a prompt is a matrix"):
        ask("Why?", Prompt("mine", torch.zeros(0, 32)), model=tiny)


def test_source_alone_keeps_its_meaning_and_minutes_widen_it(tiny, expert, ship):
    name = ship("colours", scaled(expert, 1.1), formats=["extractive", "categorical", "freeform"])
    alone = select(ROWS, expert, model=tiny, settings=SHORT)
    assert (alone.search, {one.source for one in alone.ranking}) == (None, {None, expert.name})
    wide = select(ROWS, expert, model=tiny, settings=AS_EXPERT, minutes=5)
    assert {expert.name, name} == {one.start for one in wide.search.untrained}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": 0}, "greater than 0"),
        ({"minutes": float("nan")}, "greater than 0"),
        ({"budget": 9}, "A search takes --minutes"),
        ({"minutes": 1, "repeat": Prompt("mine", torch.ones(2, 32))}, "Drop --minutes"),
        ({"repeat": Prompt("mine", torch.ones(2, 32))}, "records no plan"),
        ({"minutes": 1, "sources": Prompt("mine", torch.ones(2, 32))}, "does not name its model"),
    ],
)
def test_mistakes_show_before_any_download(options, message):
    with pytest.raises(InputError, match=message):
        select(ROWS, **options)


@pytest.mark.parametrize(("gigabytes", "model"), [(16, "flan-t5-base"), (3, "SmolLM2")])
@pytest.mark.parametrize("in_container", [False, True])
def test_the_model_fits_the_memory(gigabytes, model, in_container, monkeypatch, tmp_path):
    memory, limit = SimpleNamespace(total=(64 if in_container else gigabytes) * 1e9), tmp_path / "m"
    limit.write_text(f"{gigabytes * 10**9 if in_container else 'max'}\n")
    monkeypatch.setattr(hardware.psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(hardware, "_CONTAINER_LIMIT", limit)
    monkeypatch.setattr(model_choice, "_spells_the_rows", lambda _: True)
    request = SimpleNamespace(model=None, prompts=[], hardware=SimpleNamespace(device="cpu"))
    assert model in model_choice.choose_model(request, None)


def test_a_download_is_stated(hub, tiny, caplog):
    caplog.set_level(logging.INFO, "promptgraft")
    assert model_choice.state_download(model_choice.USUAL_MODEL, [])
    assert "google/flan-t5-base (1 GB)" in caplog.text
    theirs = Prompt("mine", torch.ones(2, 32), model_name="someone/theirs")
    assert model_choice.state_download(None, [theirs])
    assert "Downloading someone/theirs." in caplog.text
    for present in (tiny, tiny.identity.name, "no such/fol der/"):
        assert not model_choice.state_download(present, [])


def test_a_task_with_unanswerable_rows_gets_a_threshold(llama):
    rows = [{**row, "answer": "" if n % 3 else row["answer"]} for n, row in enumerate(ROWS)]
    found = select(load_task(rows, abstain=True), model=llama, settings=SHORT)
    assert found.training.prompt.provenance.abstain_below is not None
    assert found.search.scores[BARE].f1 > 50
