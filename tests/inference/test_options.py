"""A template with {option}, under which each choice is judged in an input of its own."""

import pytest
import torch
from cards import asked, card_code
from middle import accumulate_gradient, guard, mean_loss, predict
from tiny import FAST, choice_rows, colour_rows, write_rows

from promptgraft import (
    InputError,
    ask,
    ask_all,
    check,
    convert,
    evaluate,
    load_prompt,
    load_task,
    plan_study,
    run_study,
    train,
)
from promptgraft.backbones.protocol import Query
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import encode_task

pytestmark = pytest.mark.filterwarnings("ignore:.*(Position ids|position ids|generation config)")

TEMPLATE = "{question} {option} context: {context} -> True/False"


def uneven_rows(count):
    """Every other row has a fourth choice."""
    return [
        {**row, "choices": row["choices"] + ["hat"] * (number % 2)}
        for number, row in enumerate(choice_rows(count))
    ]


def log_probability(model, prompt, example, option, verdict):
    """One input at a time, and laid out without the template."""
    text = f"{example.question} {option} context: {example.context}"
    tokens, target = ((*part.ids, 1) for part in model.tokenizer.tokenize([text, verdict]))
    logits = model.answer_logits([Query(prompt, tokens)], [[target]])
    return logits.log_softmax(-1)[range(len(target)), target].sum(), len(target)


@pytest.fixture(scope="module")
def prepared(tiny):
    task = load_task(uneven_rows(20), template=TEMPLATE)
    return encode_task(task, tiny.tokenizer, RECIPES["default"])


@pytest.fixture(scope="module")
def trained(tiny):
    return train(load_task(choice_rows(24), template=TEMPLATE), model=tiny, settings=FAST).prompt


def test_the_answer_is_the_option_with_the_best_odds(tiny, prepared):
    prompt, examples = tiny.token_embeddings()[5:9], prepared.task.splits["train"]
    expected = [
        max(
            example.choices,
            key=lambda option: (
                log_probability(tiny, prompt, example, option, "True")[0]
                - log_probability(tiny, prompt, example, option, "False")[0]
            ),
        )
        for example in examples
    ]
    found = predict(tiny, prompt, prepared, "train")
    assert [answer.prediction for answer in found] == expected
    assert {answer.em for answer in found} == {0, 1}


@pytest.mark.parametrize(("micro_batch_size", "weight"), [(None, 0), (3, 0), (3, 2)])
def test_the_loss_and_gradient_are_those_of_every_verdict(tiny, prepared, micro_batch_size, weight):
    rows, source = prepared.rows["train"], tiny.token_embeddings()[5:9]
    plain = tiny.token_embeddings()[9:13].clone().requires_grad_()
    total = weighted = tokens = 0
    for row, known in zip(rows, predict(tiny, source, prepared, "train"), strict=True):
        for option in row.example.choices:
            verdict = str(option == row.example.answers[0])
            own, length = log_probability(tiny, plain, row.example, option, verdict)
            total, tokens = total - own.item(), tokens + length
            weighted = weighted - (1 + weight * known.em) * own
    (weighted / tokens).backward()

    prompt = plain.detach().clone().requires_grad_()
    penalty = guard(tiny, source, prepared, weight)
    loss = accumulate_gradient(tiny, prompt, rows, micro_batch_size, None, penalty)
    assert [float(loss), mean_loss(tiny, prompt, rows)] == pytest.approx([total / tokens] * 2, 1e-4)
    torch.testing.assert_close(prompt.grad, plain.grad, atol=1e-5, rtol=1e-3)


def test_answers_depend_on_neither_the_labels_nor_the_order_of_the_choices(tiny, trained):
    rows = choice_rows(12)
    changed = [{**r, "choices": r["choices"][::-1], "answer": r["choices"][0]} for r in rows]
    unlabelled = [answer.answer for answer in ask_all(rows, trained, model=tiny)]
    scored = encode_task(load_task(changed, template=TEMPLATE), tiny.tokenizer, RECIPES["default"])
    found = [p for split in scored.rows for p in predict(tiny, trained.tensor, scored, split)]
    assert [p.prediction for p in sorted(found, key=lambda p: int(p.id))] == unlabelled


def test_check_shows_each_option_with_its_verdict(tiny):
    row = {"question": "what colour", "choices": ["red", "blue"], "answer": "blue"}
    found = check(load_task([row], template="{question} {option}->True / False"), model=tiny)
    assert [(shown.input, shown.target) for shown in found.preview] == [
        ("what colour red</s>", "False</s>"),
        ("what colour blue</s>", "True</s>"),
    ]
    assert not any("template" in warning for warning in found.warnings)


def test_an_arrow_is_text_in_other_templates_and_in_the_data(t5_small):
    row = {"question": "Which?", "choices": ["a -> b/c", "d"], "answer": "d"}
    for template, text in (
        ("{question} -> a/b", "Which? -> a/b</s>"),
        ("{question} -> {option} -> yes/no", "Which? -> a -> b/c</s>"),
    ):
        assert check(load_task([row], template=template), model=t5_small).preview[0].input == text


@pytest.mark.parametrize(
    "end", ["", " -> True", " -> True/ ", " -> a/b/c", " -> a/a", " -> {context}/no"]
)
def test_the_verdicts_are_required(end):
    with pytest.raises(InputError, match="two words for a right and a wrong"):
        load_task(choice_rows(3), template="{question} {option}" + end)


@pytest.mark.parametrize(
    ("rows", "template", "recipe", "message"),
    [
        (choice_rows, "{question} {option} -> True/否", "default", "cannot spell the verdict '否'"),
        (colour_rows, TEMPLATE, "default", "is for multi-choice tasks"),
        (choice_rows, TEMPLATE, "paper", "Set rank_closed_sets=true"),
    ],
)
def test_what_cannot_be_judged_is_refused(tiny, rows, template, recipe, message):
    with pytest.raises(InputError, match=message):
        check(load_task(rows(3), template=template), model=tiny, recipe=recipe)


def test_the_prompt_and_its_baseline_keep_the_template_where_it_fits(tiny, trained):
    rows = choice_rows(40)
    remembered = evaluate(rows, trained, model=tiny, split="train")
    stated = evaluate(load_task(rows, template=TEMPLATE), trained, model=tiny, split="train")
    assert (remembered.results, remembered.baselines) == (stated.results, stated.baselines)

    other = evaluate(colour_rows(6, seed=9), trained, model=tiny)
    assert other.mode == "generate"
    assert any("must give the answer itself" in warning for warning in other.results[0].warnings)
    assert ask("what colour", trained, choices=["red", "blue"], model=tiny) in ("red", "blue")


def test_a_prompt_that_loses_its_verdicts_says_so(tiny, trained, cli, tmp_path):
    rows, file = choice_rows(40), tmp_path / "judge.safetensors"
    quiz = write_rows(tmp_path / "quiz.jsonl", rows)
    convert(trained, file)
    quick = ["--steps", 8, "--overwrite", "--out", tmp_path / "out.safetensors"]
    for command in (
        ["train", quiz, "--from", file, *quick],
        ["select", quiz, "--source", file, *quick],
        ["eval", quiz, "--prompt", file],
        ["ask", "--file", quiz, "--prompt", file],
    ):
        for template, warns in (("{question} {choices} {context}", True), (TEMPLATE, False)):
            done = cli(*command, "--template", template)
            assert (done.code, "verdict" in done.err) == (0, warns), command


def test_one_comparison_keeps_one_answer_mode(tiny, trained):
    plain = train(choice_rows(24), model=tiny, settings=FAST).prompt
    with pytest.raises(InputError, match=f"template of {trained.name}: .* is freeform"):
        evaluate(load_task(choice_rows(40), answer_format="freeform"), [plain, trained], model=tiny)
    with pytest.raises(InputError, match="Row 3 has no choices"):
        ask_all(choice_rows(2) + colour_rows(1), trained, model=tiny)


def test_a_prompt_of_the_papers_recipe_exports_with_options(tiny, tmp_path):
    prompt = train(colour_rows(12), model=tiny, recipe="paper", settings=FAST).prompt
    task = load_task(choice_rows(8), template=TEMPLATE)
    assert "judged" in card_code(convert(prompt, tmp_path, to="peft", model=tiny, task=task))


@pytest.mark.parametrize("kind", ["tiny", "bart", "llama"])
def test_stock_peft_chooses_the_same_options_by_the_cards_code(tiny, other_model, kind, tmp_path):
    model = tiny if kind == "tiny" else other_model(kind)
    training = train(load_task(choice_rows(24), template=TEMPLATE), model=model, settings=FAST)
    rows, prompt = choice_rows(40)[24:], training.prompt
    (tested,) = evaluate(rows, prompt, model=model).results
    for task, score in ((None, training.validation), (rows, tested)):
        convert(prompt, tmp_path, to="peft", model=model, task=task, overwrite=True)
        assert f"| this prompt | {score.em:.1f} |" in (tmp_path / "README.md").read_text()
    card = card_code(tmp_path)
    theirs = [card["answer"](**row) for row in asked(rows)]
    assert theirs == [a.answer for a in ask_all(rows, prompt, model=model)]


def test_a_study_plans_and_reruns_when_the_verdicts_change(tiny, colours, tmp_path):
    quiz, file = write_rows(tmp_path / "quiz.jsonl", choice_rows(30)), tmp_path / "study.toml"
    text = f'[tasks.colours]\ndata = "{colours.name}"\n[tasks.quiz]\ndata = "{quiz.name}"\n'

    def study_with(template, action=run_study):
        file.write_text(f'{text}template = "{template}"\n')
        return action(file, tmp_path / "out", model=tiny, settings=FAST)

    assert study_with(TEMPLATE, plan_study).scorings == 10
    study, task = study_with(TEMPLATE), load_task(quiz, template=TEMPLATE)
    (vanilla,) = (s for s in study.scores if (s.kind, s.target) == ("vanilla", "quiz"))
    alone = train(task, model=tiny, settings=FAST).prompt
    assert torch.equal(load_prompt(vanilla.prompt).tensor, alone.tensor)
    assert study_with(TEMPLATE).jobs_run == 0
    assert study_with(TEMPLATE.replace("False", "hat")).jobs_run == 10
    with pytest.raises(InputError, match=r"tasks\.quiz: The model cannot spell"):
        study_with(TEMPLATE.replace("False", "否"))
