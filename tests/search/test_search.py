"""`select` with nothing else, on tiny models."""

import json
import logging
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from middle import answers, guard
from tiny import COLOURS, FAST, choice_rows, colour_rows, save_tiny_model, write_rows

from promptgraft import InputError, Prompt, ask, evaluate, load_prompt, load_task, select, train
from promptgraft.backbones import hardware
from promptgraft.evaluation.scored_answers import ScoredAnswer
from promptgraft.inference.cache import Cache, caching
from promptgraft.search import field as search_field
from promptgraft.search import models, running, searching
from promptgraft.search.planning import make_plan
from promptgraft.search.running import BARE, FRESH, WINNER, to_keep
from promptgraft.search.speed import Speed, speed_of
from promptgraft.settings import RECIPES
from promptgraft.training.folds import CrossValidation
from promptgraft.training.setup import training_task
from promptgraft.training.starts import Start


def mostly_green(rows):
    """As labels to rank, this is all that a random model can learn."""
    return [{**row, "answer": "green" if n % 4 else row["answer"]} for n, row in enumerate(rows)]


ROWS = mostly_green(colour_rows(24))
SHORT = {"steps": 4, "prompt_length": 3, "max_answer_tokens": 4, "choose_layout": False}


@pytest.fixture(scope="module")
def llama(other_model):
    return other_model("llama")


@pytest.fixture(scope="module")
def expert(tiny):
    """Trained on rows like the target's, and none of its own."""
    rows = [{**row, "question": f"{row['question']}?"} for row in colour_rows(48)]
    settings = FAST | {"steps": 80, "prompt_length": 8, "choose_layout": False}
    task = load_task(mostly_green(rows), answer_format="categorical")
    return train(task, model=tiny, settings=settings, baselines=False).prompt


@pytest.fixture(autouse=True)
def steady_machine(monkeypatch):
    """A token takes a millisecond, and no time has gone."""
    monkeypatch.setattr(searching, "time_model", lambda _: (1e-3, 1e-2, 1e-3))
    monkeypatch.setattr(searching, "time", SimpleNamespace(monotonic=lambda: 0.0))


def scaled(prompt, factor):
    return replace(prompt, tensor=prompt.tensor * factor)


def pairs_for(*models, rows=ROWS, settings=None):
    recipe = RECIPES["default"].override(settings)
    task = training_task(load_task(rows), None, True, recipe)
    request = search_field.SearchRequest(task, [], Start(), recipe, settings, 0)
    return search_field.pairs_of(models, request, [])


def test_one_command_finds_the_model_and_source_and_ask_answers(
    cli, ship, expert, tiny_folder, monkeypatch, tmp_path
):
    folders = {str(save_tiny_model(tmp_path / "other", seed=2)): (0, 0), str(tiny_folder): (0, 0)}
    monkeypatch.setattr(search_field, "MODELS", folders)
    name, out = ship("colours", expert, formats=["categorical"]), tmp_path / "p.safetensors"
    ship("choice", scaled(expert, 2), formats=["multi-choice"])
    settings = [f"--set={key}={value}" for key, value in SHORT.items()] + ["--format=categorical"]
    result = cli("select", write_rows(tmp_path / "qa.jsonl", ROWS), "--out", out, *settings)
    assert result.err.index("The plan for 15 minutes") < result.err.index("F1")
    assert "builtin:choice" not in result.err
    for text in (
        BARE,
        "example(s) in the input",
        FRESH,
        f"winner, from {name}",
        "Use the prompt",
    ):
        assert text in result.out
    record = load_prompt(out).provenance
    assert (record.backbone.name, record.parents[0].name) == (str(tiny_folder), name)
    assert [own.model for own in record.search.models] == [*folders]
    assert ask(ROWS[0]["question"], out, context=ROWS[0]["context"]) in COLOURS


@pytest.mark.parametrize("minutes", [None, 15])
def test_unsaved_prompts_of_one_task_are_told_apart(expert, tiny, minutes):
    task = load_task(ROWS, answer_format="categorical")
    given = {"model": tiny, "settings": SHORT, "minutes": minutes, "all_rows": True}
    found = select(task, [scaled(expert, -1), expert], from_sources=scaled(expert, -2), **given)
    starts = [one.start for one in found.search.untrained] if minutes else []
    assert {f"rows ({n})" for n in (1, 2, 3)} <= {*starts, *(one.source for one in found.ranking)}
    assert "rows (2)" in found.winner


def test_every_kind_of_start_is_screened_and_only_the_best_are_trained(ship, llama, monkeypatch):
    source = train(ROWS[:12], model=llama, settings=FAST, baselines=False).prompt
    one, two = ship("one", source), ship("two", scaled(source, 1.5))
    found = select(colour_rows(24, 5), model=llama, settings=SHORT, from_text="Say a colour.")
    losses = {own.start: own.loss for own in found.search.untrained}
    best, second = sorted((one, two), key=losses.get)
    assert set(losses) == {one, two, f"a mix of {best}, {second}", "the written instruction"}
    assert {own.source for own in found.ranking} == {None, *sorted(losses, key=losses.get)[:3]}
    without = select(colour_rows(24, 5), model=llama, settings=SHORT, built_in=False)
    assert without.search.untrained == []


@pytest.mark.parametrize("few_rows", [300, None])
def test_the_rivals_scores_are_those_of_eval_and_train(tiny, expert, few_rows, monkeypatch):
    """The fresh prompt is trained to its end, although the race drops it early."""
    settings = SHORT | {"few_rows": few_rows, "steps": 24, "validate_every": 8, "patience": None}
    splits = {"train": ROWS[:16], "valid": ROWS[16:], "test": ROWS[:1]}
    task = load_task(splits, answer_format="categorical")
    monkeypatch.setattr(models, "sample_contexts", lambda rows, most, _: range(len(rows))[:most])
    found = select(task, expert, model=tiny, minutes=60, settings=settings)
    alone = train(task, model=tiny, settings=settings)
    assert found.training.baselines == alone.baselines
    assert found.training.in_context_examples == alone.in_context_examples
    assert found.ranking[1].source is None
    assert found.ranking[1].steps < 24 or few_rows is None
    assert found.search.scores[FRESH] == alone.validation
    assert found.search.scores[BARE] == alone.baselines["no prompt"]
    assert found.search.scores[WINNER].f1 > found.search.scores[BARE].f1


@pytest.mark.parametrize("rows", [ROWS, choice_rows(24)], ids=["written", "ranked"])
def test_the_memo_changes_nothing_and_spares_work(llama, rows, monkeypatch):
    inputs, real = [], type(llama).answer_logits
    own = {"model": llama, "settings": SHORT, "from_examples": 2}

    def counted(self, queries, *rest):
        inputs.append(0 if torch.is_grad_enabled() else len(queries))
        return real(self, queries, *rest)

    monkeypatch.setattr(type(llama), "answer_logits", counted)
    fast, with_memo = select(rows, **own), sum(inputs)
    monkeypatch.setattr(running, "caching", lambda *_: nullcontext())
    plain = select(rows, **own)
    assert with_memo < sum(inputs) - with_memo
    assert (fast.search.scores, fast.winner) == (plain.search.scores, plain.winner)
    assert [s.loss for s in fast.ranking] == pytest.approx([s.loss for s in plain.ranking], 1e-4)


@pytest.mark.parametrize("few_rows", [300, None])
@pytest.mark.parametrize("stop", [1, 4, 9])
def test_a_stopped_search_goes_on_with_its_plan(
    tiny, expert, few_rows, stop, monkeypatch, tmp_path
):
    out, settings = tmp_path / "p.safetensors", SHORT | {"few_rows": few_rows}
    options = {"model": tiny, "settings": settings, "minutes": 1, "checkpoint_seconds": 0}
    whole, saves = select(colour_rows(48), expert, **options), []
    real = running.SearchRun.state

    def state(self):
        if len(saves) == stop:
            raise KeyboardInterrupt
        saves.append(1)
        return real(self)

    with monkeypatch.context() as patch:
        patch.setattr(running.SearchRun, "state", state)
        with pytest.raises(KeyboardInterrupt):
            select(colour_rows(48), expert, out, **options)
    monkeypatch.setattr(searching, "time_model", None)
    resumed = select(colour_rows(48), expert, out, **options)
    assert resumed.training.prompt.tensor.equal(whole.training.prompt.tensor)
    assert (resumed.search, resumed.ranking) == (whole.search, whole.ranking)
    assert [path.name for path in tmp_path.iterdir()] == [out.name]


def test_a_recorded_plan_repeats_the_result_on_a_faster_machine(tiny, expert, monkeypatch):
    options = {"settings": SHORT | {"steps": 24}}
    first = select(ROWS, expert, model=tiny, minutes=0.4, **options)
    monkeypatch.setattr(searching, "time_model", lambda _: (1e-6, 1e-6, 1e-6))
    again = select(ROWS, expert, repeat=first.training.prompt, **options)
    assert again.training.prompt.tensor.equal(first.training.prompt.tensor)
    assert again.search == first.search
    for rows, seed in ((ROWS, 3), (ROWS[:16], 0)):
        with pytest.raises(InputError, match="would not repeat it"):
            select(rows, expert, repeat=first.training.prompt, seed=seed, **options)
    faster = select(ROWS, expert, model=tiny, minutes=0.4, **options)
    assert faster.search.plan.models[0].steps == 24 > first.search.plan.models[0].steps


@pytest.mark.parametrize("kind", ["llama", "mt5"])
@pytest.mark.parametrize("minutes", [0.3, 1])
def test_the_work_stays_within_the_time_and_uses_much_of_it(
    other_model, kind, minutes, monkeypatch
):
    """Counted in the tokens that the model is given, at the speed that the plan assumed."""
    model, seconds = other_model(kind), []
    monkeypatch.setattr(searching, "time_model", lambda _: (1e-3, 0, 0))

    def counting(real):
        def counted(self, queries, *rest):
            prompts = [query.prompt for query in queries]
            shared = {id(p): p for p in prompts}.values() if model.shares_prefix else prompts
            tokens = sum(map(len, shared)) + sum(len(query.tokens) for query in queries)
            seconds.append(1e-3 * tokens * (2.3 if prompts[0].requires_grad else 1))
            return real(self, queries, *rest)

        return counted

    for name in ("answer_logits", "write"):
        monkeypatch.setattr(type(model), name, counting(getattr(type(model), name)))
    settings = {"max_answer_tokens": 2, "choose_layout": False, "patience": None}
    select(colour_rows(32), model=model, minutes=minutes, settings=settings)
    assert 0.3 * 60 * minutes < sum(seconds) <= 60 * minutes


def test_more_time_buys_models_then_layouts_and_at_last_the_whole_recipe(tiny, llama):
    field = pairs_for(tiny, llama, rows=choice_rows(32))
    speeds = [speed_of(pair, (1e-3, 1e-2, 1e-3)) for pair in field]
    short, middle, long = (make_plan(field, speeds, minutes, 0) for minutes in (0.06, 0.5, 60))
    assert 1 == len(short.models) < len(middle.models) <= len(long.models) == len(field)
    assert (short.compared_rows, long.compared_rows) == (0, 32)
    assert {(own.steps, own.written_steps, own.folds) for own in long.models} == {(24, 0, 3)}
    with pytest.raises(InputError, match=r"Give at least --minutes ([\d.]+)") as refusal:
        make_plan(field, speeds, 0.01, 0)
    assert make_plan(field, speeds, float(str(refusal.value).split("--minutes ")[1][:3]), 0)


def test_only_a_written_start_that_was_asked_for_gets_steps(llama):
    (pair,) = pairs_for(llama, settings={"choose_layout": False})
    asked, speed = replace(pair, given=Start(examples=2)), speed_of(pair, (1e-3, 0, 0))
    for minutes in np.geomspace(0.15, 5, 30):
        (own,), (theirs,) = (make_plan([a], [speed], minutes, 0).models for a in (pair, asked))
        assert own.finalists == own.written_steps == 0 < theirs.written_steps


def test_a_written_prompt_is_paid_for_once_only_where_a_batch_shares_it():
    speed = Speed(1.0, 0.0, 0.0, 100, 1, 1, 0, shares_prefix=True)
    assert speed.reading(10, 0) == 1000
    assert speed.reading(10, 200) == pytest.approx(1200 * 1.1)
    assert replace(speed, shares_prefix=False).reading(10, 200) == pytest.approx(3000 * 1.1)


def test_a_real_timing_gives_a_plan(tiny, monkeypatch):
    monkeypatch.undo()
    assert select(ROWS, model=tiny, settings=SHORT, minutes=10**4).search.plan.models[0].steps == 4


@pytest.mark.parametrize(
    ("bare", "fresh", "winner", "kept"),
    [(10, 12, 11, WINNER), (10, 18, 10, FRESH), (10, 11, 10, BARE), (10, 3, 9, BARE)],
)
def test_what_is_kept(bare, fresh, winner, kept):
    def right(count):
        return [ScoredAnswer("", "", "", (), n < count, float(n < count)) for n in range(24)]

    counts = {BARE: bare, FRESH: fresh, WINNER: winner}
    assert to_keep({name: right(count) for name, count in counts.items()}) == kept


@pytest.mark.parametrize(("rate", "length"), [(1e-30, 0), (0.1, 3)])
def test_a_fresh_start_that_learned_nothing_is_never_saved(tiny, monkeypatch, rate, length):
    lucky = (WINNER, FRESH, BARE)
    monkeypatch.setattr(running, "to_keep", lambda field: next(n for n in lucky if n in field))
    task = load_task(ROWS, answer_format="categorical")
    found = select(task, model=tiny, settings=SHORT | {"learning_rate": rate})
    assert len(found.training.prompt.tensor) == length
    assert any("was passed over" in one for one in found.training.warnings) == (not length)
    assert ("nothing that can be saved" in found.search.advice) == (not length)


@pytest.mark.parametrize("few_rows", [300, None])
def test_a_fresh_prompt_that_is_no_mean_is_that_of_train(tiny, expert, few_rows, monkeypatch):
    monkeypatch.setattr(running, "to_keep", lambda _: FRESH)
    monkeypatch.setattr(models, "sample_contexts", lambda rows, most, _: range(len(rows))[:most])
    settings = SHORT | {"few_rows": few_rows, "validate_every": 2}
    settings["inherit_optimizer"] = few_rows is not None
    task = load_task(ROWS, answer_format="categorical")
    found = select(task, expert, model=tiny, minutes=60, settings=settings)
    alone = train(task, model=tiny, settings=settings, baselines=False)
    assert found.training.prompt.tensor.equal(alone.prompt.tensor)
    assert (found.winner, found.training.validation) == (None, alone.validation)
    assert (found.training.prompt.optimizer is None) == (few_rows is None)
    assert "mean of the folds" not in found.training.method


@pytest.mark.parametrize("kept", [FRESH, WINNER])
def test_a_search_saves_the_mean_of_its_folds_and_has_no_final_run(tiny, kept, monkeypatch):
    races, real = [], running.Fit

    def noted(*arguments, **options):
        races.append(real(*arguments, **options))
        return races[-1]

    monkeypatch.setattr(running, "Fit", noted)
    monkeypatch.setattr(running, "to_keep", lambda _: kept)
    found = select(ROWS, model=tiny, minutes=60, settings=SHORT)
    point = races[0]._curves[0].points[found.training.kept_step]
    first, second, third = (one.tensors[0] for one in point.snapshots)
    assert not first.equal(second)
    assert found.training.prompt.tensor.allclose((first + second + third) / 3, atol=1e-6)
    assert (found.finishing_steps, "mean of the folds" in found.training.method) == (0, True)


def test_a_fresh_prompt_with_no_rival_is_trained_on_a_split(tiny, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "promptgraft")
    found = select(ROWS, model=tiny, settings=SHORT | {"few_rows": None})
    assert [one.source for one in found.ranking] == [None]
    assert "train a fresh prompt" in caplog.text


def test_the_judged_rows_are_spread_and_their_contexts_are_not_trained_on(tiny, monkeypatch):
    def rows(contexts):
        answers = ["red"] * 30 + ["blue"] * 30
        return [
            {"question": f"Is {n}?", "context": f"Note {n % contexts}.", "answer": answer}
            for n, answer in enumerate(answers)
        ]

    (one,), (many,) = (pairs_for(tiny, rows=rows(n), settings=SHORT) for n in (1, 6))
    assert len({row.example.answers for row in one.held_out_rows(12)}) == 2
    judged = many.held_out_rows(12)
    folds = CrossValidation([spec := many.spec(Start())], judged)
    for fold, run in zip(folds.places, folds.runs(spec), strict=True):
        (held,) = {judged[row].example.context for row in fold}
        taught = [row.example.context for row in run.data.rows["train"]]
        assert (len(taught), held in taught) == (50, False)


def test_sources_that_another_model_displaces_are_said_to_be_unraced(
    expert, other_folder, monkeypatch
):
    monkeypatch.setattr(search_field, "MODELS", {str(other_folder): (0, 0)})
    monkeypatch.setattr(running, "compare", lambda field, _: (len(field) - 1, []))
    found = select(ROWS, expert, minutes=60, settings=SHORT)
    assert found.search.model == str(other_folder)
    assert "were not raced" in found.training.warnings[0]


def test_the_guard_saves_no_checkpoint_inside_a_step(tiny, expert):
    (pair,), saves = pairs_for(tiny, settings=SHORT), []
    rows = pair.held_out_rows(1)
    with caching(Cache({}, lambda: saves.append(1))):
        guard(tiny, expert.tensor, pair.data, 1)(rows, torch.ones(rows[0].target_tokens))
        assert not saves
        answers(tiny, expert.tensor, pair.data, [rows[0].example])
        assert saves


@pytest.fixture(params=["mt5", "llama"])
def empty(request, other_model, monkeypatch, tmp_path):
    monkeypatch.setattr(running, "to_keep", lambda _: BARE)
    out, model = tmp_path / "empty.safetensors", other_model(request.param)
    found = select(load_task(ROWS, template="lettered"), None, out, model=model, settings=SHORT)
    assert found.search.advice.startswith("Use the bare model")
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
    wide = select(ROWS, expert, model=tiny, settings=SHORT, minutes=5)
    assert {expert.name, name} < {one.start for one in wide.search.untrained}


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


@pytest.mark.parametrize(("gigabytes", "count"), [(16, 3), (6, 2), (4, 1), (1, 1)])
@pytest.mark.parametrize("in_container", [False, True])
def test_only_models_that_fit_the_memory_are_tried(
    gigabytes, count, in_container, monkeypatch, tmp_path
):
    memory, limit = SimpleNamespace(total=(64 if in_container else gigabytes) * 1e9), tmp_path / "m"
    limit.write_text(f"{gigabytes * 10**9 if in_container else 'max'}\n")
    monkeypatch.setattr(hardware.psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(hardware, "_CONTAINER_LIMIT", limit)
    found = search_field.fitting_models("cpu")
    assert len(found) == count
    assert ("SmolLM2" in found[0]) == (gigabytes == 1)


def test_downloads_are_stated_and_a_missing_model_is_passed_over(hub, tiny, caplog):
    caplog.set_level(logging.INFO, "promptgraft")
    assert search_field.state_downloads([*search_field.MODELS], [])
    assert "google/flan-t5-base (1 GB)" in caplog.text
    theirs = Prompt("mine", torch.ones(2, 32), model_name="someone/theirs")
    assert search_field.state_downloads([None, "someone/other@main"], [theirs])
    assert "someone/theirs, someone/other." in caplog.text
    assert not search_field.state_downloads([tiny, tiny.identity.name, "no such/fol der/"], [])
    hardware = ("cpu", "fp32", "auto")
    assert search_field.load_models(["google/flan-t5-base", tiny], [], hardware) == [tiny]
    assert "goes on without it" in caplog.text
    with pytest.raises(InputError, match="Cannot load the model"):
        search_field.load_models(["google/flan-t5-base"], [], hardware)


def test_a_task_with_unanswerable_rows_gets_a_threshold(llama):
    rows = [{**row, "answer": "" if n % 3 else row["answer"]} for n, row in enumerate(ROWS)]
    found = select(load_task(rows, abstain=True), model=llama, settings=SHORT)
    assert found.training.prompt.provenance.abstain_below is not None
    assert found.search.scores[BARE].f1 > 50
