import json

import pytest
from tiny import COLOURS, FAST, choice_rows, colour_rows, yes_no_rows

from promptgraft import InputError, ask, evaluate, load_task, train


def test_a_lone_file_is_scored_whole_except_for_rows_a_prompt_saw(tiny, colours):
    assert evaluate(colours, model=tiny, settings=FAST).n == 40
    prompt = train(colours, model=tiny, settings=FAST).prompt
    result = evaluate(colours, prompt, model=tiny)
    assert (result.n, result.seen_rows_left_out) == (4, 36)
    assert "Left out 36 of 40" in result.warnings[-1]
    held_out = [row.id for row in load_task(colours).splits["test"]]
    assert [p.id for p in result.results[0].predictions] == held_out


def test_seen_rows_are_known_in_another_form_and_through_a_transfer(tiny, colours):
    source = train(colours, model=tiny, settings=FAST).prompt
    child = train(yes_no_rows(20), source=source, model=tiny, settings=FAST).prompt
    retyped = [{**row, "question": row["question"].upper() + " "} for row in colour_rows(40)[::-1]]
    task = load_task(retyped, no_context=True, data_seed=5)
    assert evaluate(task, child, model=tiny).seen_rows_left_out == 36


@pytest.mark.parametrize("stripped_for", ["training", "scoring"])
def test_seen_rows_are_known_with_the_context_column_missing(tiny, stripped_for):
    whole = colour_rows(40)
    bare = [{"question": row["question"], "answer": row["answer"]} for row in whole]
    trained, scored = (bare, whole) if stripped_for == "training" else (whole, bare)
    result = evaluate(scored, train(trained, model=tiny, settings=FAST).prompt, model=tiny)
    assert result.seen_rows_left_out == 36
    assert "contexts, and these questions" in result.results[0].warnings[0]


def test_a_seen_row_does_not_change_the_rest_of_a_sample(tiny):
    rows = colour_rows(48)
    splits = {"train": rows[:12], "test": rows[10:]}
    prompt = train(splits, model=tiny, settings=FAST).prompt
    bare, prompted = (
        {p.id for p in evaluate(splits, given, model=tiny, limit=15).results[0].predictions}
        for given in ([], [prompt])
    )
    assert prompted == bare - {"1", "2"}


@pytest.mark.parametrize("answers", [["Yes", "no"] * 3, ["yes", "no", "maybe"]])
def test_a_file_too_small_to_show_its_labels_takes_the_prompts(tiny, answers):
    def rows(word, labels):
        return [{"question": f"{word} {i}?", "answer": label} for i, label in enumerate(labels)]

    prompt = train(rows("old", ["yes", "no", "maybe"] * 8), model=tiny, settings=FAST).prompt
    result = evaluate(rows("new", answers), prompt, model=tiny)
    assert result.baselines["chance"].em == pytest.approx(100 / 3)
    assert result.results[0].predictions[0].answers == ("yes",)


def test_nothing_left_to_score_is_an_error(tiny):
    rows = colour_rows(20)
    prompt = train({"train": rows[:15], "test": rows[15:]}, model=tiny, settings=FAST).prompt
    with pytest.raises(InputError, match="every row"):
        evaluate(rows[:15], prompt, model=tiny)


def test_every_score_stands_beside_the_baselines(tiny, colours):
    prompt = train(colours, model=tiny, settings=FAST).prompt
    result = evaluate(choice_rows(30, always_last=True), prompt, model=tiny)
    options = [f"always option {k}" for k in (1, 2, 3)]
    assert list(result.baselines) == ["no prompt", "majority answer", *options, "chance"]
    assert "Does not beat the baseline 'always option 3'" in result.results[0].warnings[-1]


def test_a_prompt_answers_as_its_own_recipe_did(tiny):
    rows = yes_no_rows(30)
    paper = train(rows, model=tiny, recipe="paper", settings=FAST).prompt
    default = train(rows, model=tiny, settings=FAST).prompt
    assert evaluate(rows, default, model=tiny).mode == "rank"
    assert evaluate(rows, paper, model=tiny, recipe="default").mode == "rank"
    both = evaluate(rows, [paper, default], model=tiny)
    assert both.mode == "generate"
    assert "other answer settings" in both.results[1].warnings[0]


def test_a_small_file_is_ranked_over_all_the_prompts_labels(tiny):
    task = load_task(colour_rows(40), answer_format="categorical")
    prompt = train(task, model=tiny, settings=FAST).prompt
    few = [{"question": f"q{i}?", "answer": COLOURS[i % 2]} for i in range(8)]
    assert evaluate(few, prompt, model=tiny).baselines["chance"].em == 25
    assert ask("What colour?", prompt, model=tiny) in COLOURS


def test_eval_and_ask_use_the_prompts_template(tiny, monkeypatch):
    task = load_task(colour_rows(20), template="{context} answer {question}")
    prompt = train(task, model=tiny, settings=FAST).prompt
    inputs, real = set(), tiny.write

    def recording(queries, decoding):
        inputs.update(tiny.tokenizer.decode(query.tokens) for query in queries)
        return real(queries, decoding)

    monkeypatch.setattr(tiny, "write", recording)
    evaluate([{"question": "What", "context": "door", "answer": "x"}], prompt, model=tiny)
    ask("What", prompt, context="gate", model=tiny)
    assert inputs == {"door answer What", "gate answer What"}


def test_predictions_are_in_input_order_and_never_overwrite_unasked(tiny, tmp_path):
    rows = [{**row, "id": f"r{i}"} for i, row in enumerate(choice_rows(12))]
    path = tmp_path / "new" / "predictions.jsonl"
    result = evaluate(rows, model=tiny, predictions=path)
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert [line["id"] for line in lines] == [row["id"] for row in rows]
    assert lines[0].keys() >= {"id", "prompt", "prediction", "answers", "em", "f1"}
    assert 100 * sum(line["em"] for line in lines) / 12 == pytest.approx(result.results[0].em)
    with pytest.raises(InputError, match="--overwrite"):
        evaluate(rows[:3], model=tiny, predictions=path)
    assert len(path.read_text().splitlines()) == 12


def test_a_long_answer_is_generated_whole(t5_small):
    answer = (
        "the small red wooden box that stands under the old kitchen table next to the very tall"
    )
    answer += " green cupboard in the back room of the house"
    rows = [{"question": answer, "answer": answer}]
    task = load_task(rows, template="translate English to German: {question}")
    fitted = evaluate(task, model=t5_small).results[0].predictions[0].prediction
    paper = evaluate(task, model=t5_small, recipe="paper").results[0].predictions[0].prediction
    fitted_tokens, paper_tokens = t5_small.tokenizer.tokenize([fitted, paper])
    assert len(paper_tokens.ids) <= 19 < len(fitted_tokens.ids)


def test_t5_small_answers_a_question(t5_small):
    assert ask("Where is the key?", context="The key is in Oslo.", model=t5_small) == "Oslo"
    with pytest.raises(InputError, match="two choices"):
        ask("Which?", choices=["only"], model=t5_small)


def test_ask_says_when_the_input_is_not_what_the_prompt_was_trained_on(tiny, colours, caplog):
    prompt = train(colours, model=tiny, settings=FAST).prompt
    for options, warning in [
        ({"context": "Anna has a hat."}, None),
        ({}, "Trained with contexts"),
        ({"context": "Anna has a hat.", "template": "{question}"}, "has no {context}"),
    ]:
        caplog.clear()
        ask("What colour?", prompt, model=tiny, **options)
        assert warning in caplog.messages[0] if warning else not caplog.messages


def test_a_file_is_not_asked_as_a_question(cli, colours):
    assert "put --file before it" in cli("ask", colours).err


def test_other_objects_are_refused_as_prompts_and_models(tiny, colours):
    training = train(colours, model=tiny, settings=FAST)
    with pytest.raises(InputError, match=r"A Training is not a prompt.*\.prompt"):
        evaluate(colours, training, model=tiny)
    with pytest.raises(InputError, match="A Training cannot be the model"):
        ask("What colour?", model=training)
