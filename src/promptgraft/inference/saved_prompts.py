"""A saved prompt answers in the layout, and with the settings, that it was trained in."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from promptgraft.data.audit import ALARM
from promptgraft.data.example import Asked, Question, Task
from promptgraft.inference.predictor import Predictor, bare, prompted_by
from promptgraft.prompts.prompt import Prompt
from promptgraft.settings import RECIPES, DecodeSettings, InputSettings, Recipe, named_recipe
from promptgraft.text.encoding import Encoder
from promptgraft.text.layouts import LAYOUTS, suited_layout, usual_layout
from promptgraft.text.task_data import make_encoder
from promptgraft.text.template import judges_options, shows_field
from promptgraft.text.tokens import Tokenizer

_UNFITTED_ANSWER_TOKENS = 64
# They suited a prompt's first task, and may not suit the next.
_WITH_TASK = {"rank_by", "readable_labels", "max_listed_labels"}
_WITH_LAYOUT = {"prompt_place", "long_contexts", *_WITH_TASK}


def predictor_of(
    prompt: Prompt | None, tokenizer: Tokenizer, template: str | None, recipe: Recipe
) -> Predictor:
    """Of a prompt or the bare model, for questions that have no answers to fit anything to."""
    record = prompt.provenance if prompt else None
    if not (prompt or template):
        template = usual_layout(tokenizer, [], recipe)
    return Predictor(
        prompted_by(prompt.tensor) if prompt else bare,
        make_encoder(tokenizer, template, recipe, record.task.labels if record else ()),
        recipe.decoding,
        answer_tokens(prompt, recipe),
        record.abstain_below if record else None,
    )


def answering_recipe(
    prompt: Prompt | None, name: str | None, settings: Mapping[str, Any] | None
) -> Recipe:
    """With no recipe named, answer as the prompt did when it was validated."""
    recipe = named_recipe("default" if name is None else name)
    if name is None and prompt is not None and (record := prompt.provenance) is not None:
        stored = RECIPES.get(record.recipe, recipe).flat() | record.settings
        names = (DecodeSettings.model_fields | InputSettings.model_fields).keys() - _WITH_LAYOUT
        recipe = recipe.override({key: stored[key] for key in names})
    return recipe.override(settings)


def laid_out_for(
    prompt: Prompt,
    rows: Sequence[Asked],
    template: str | None,
    recipe: Recipe,
    settings: Mapping[str, Any] | None,
) -> tuple[str | None, Recipe]:
    """Under any recipe a prompt keeps its input, apart from what the caller names."""
    template = template or _fitting_template(prompt, rows)
    kept = {name: _trained_setting(prompt, name) for name in _WITH_LAYOUT}
    if template in LAYOUTS and template not in known_layouts(prompt):
        kept["rank_by"] = recipe.decoding.rank_by
    return template, recipe.override(kept | dict(settings or {}))


def answer_tokens(prompt: Prompt | None, recipe: Recipe) -> int:
    """The longest answer."""
    record = prompt.provenance if prompt else None
    fitted = record.task.answer_tokens if record else _UNFITTED_ANSWER_TOKENS
    return recipe.limits.max_answer_tokens or fitted


def trained_template(prompt: Prompt) -> str | None:
    return prompt.provenance.task.template if prompt.provenance else None


def known_layouts(prompt: Prompt) -> set[str | None]:
    return {
        trained_template(prompt),
        *(prompt.provenance.other_layouts if prompt.provenance else ()),
    }


def suited_template(
    template: str | None, prompts: Sequence[Prompt], tasks: Sequence[Task]
) -> str | None:
    """Prompts that also know the layout that suits these tasks better get that one."""
    suited = template and suited_layout(template, tasks)
    return suited if all(suited in known_layouts(prompt) for prompt in prompts) else template


def other_layout(prompt: Prompt, task: Task) -> str | None:
    """None unless it knows one that suits the task better than its first."""
    suited = suited_template(first := trained_template(prompt), [prompt], [task])
    return None if suited == first else suited


def fits(template: str | None, rows: Sequence[Asked]) -> bool:
    """Whether a custom text has a place for these rows' options."""
    if template is None or template in LAYOUTS:
        return True
    has = {field: any(getattr(row, field) for row in rows) for field in ("choices", "candidate")}
    if judges_options(template) and not has["choices"]:
        return False
    return all(shows_field(template, field) for field in has if has[field])


def commonest_layout(
    prompts: Sequence[Prompt], rows: Sequence[Asked]
) -> tuple[str | None, dict[str, Any]]:
    """The template, and the settings that go with it. Runs that are compared must share them."""

    def of(prompt: Prompt) -> tuple[str | None, tuple[tuple[str, Any], ...]]:
        names = sorted(_WITH_LAYOUT - _WITH_TASK if prompt.provenance else _WITH_LAYOUT)
        return _fitting_template(prompt, rows), tuple(
            (n, _trained_setting(prompt, n)) for n in names
        )

    template, settings = Counter(map(of, prompts)).most_common(1)[0][0]
    return template, dict(settings)


def question_warnings(
    prompt: Prompt | None, encoder: Encoder, questions: Sequence[Question]
) -> list[str]:
    """What may spoil the answers to these questions."""
    warnings = encoder.wording.warnings(questions)
    if prompt:
        warnings += training_warnings(prompt, questions) + layout_warnings(prompt, encoder)
        warnings += _unscored_uses(prompt, questions)
    if cut := encoder.cut_contexts(questions):
        which = "the context" if len(questions) == 1 else f"{len(cut):,} context(s)"
        fix = "" if encoder.max_windows else " To read it all, set long_contexts=windows."
        warnings.append(
            f"Only the first {max(cut):,} characters of {which} fit max_input_tokens.{fix}"
        )
    return warnings


def _unscored_uses(prompt: Prompt, questions: Sequence[Question]) -> list[str]:
    if not (task := prompt.provenance and prompt.provenance.task):
        return []
    asks_another = task.question and any(one.question != task.question for one in questions)
    has_choices = task.labels and any(one.choices for one in questions)
    return [
        *[f"It was trained and scored only with the question {task.question!r}."]
        * bool(asks_another),
        *["It was trained and scored with its own labels, and not these choices."]
        * bool(has_choices),
    ]


def layout_warnings(prompt: Prompt, encoder: Encoder) -> list[str]:
    is_known = encoder.template in known_layouts(prompt)
    if not is_known and (
        found := mismatch_warnings(prompt.name, trained_template(prompt), encoder)
    ):
        return found
    if (
        replace(encoder, prompt_place=_trained_setting(prompt, "prompt_place")).place
        == encoder.place
    ):
        return []
    return [f"{prompt.name} was trained with another prompt_place than {encoder.prompt_place!r}."]


def mismatch_warnings(name: str, trained: str | None, encoder: Encoder) -> list[str]:
    trained, used = trained or encoder.tokenizer.fixed_layout, encoder.template
    if trained == used:
        return []
    if judges_options(trained) and not judges_options(used):
        return [
            f"{name} was trained to give a verdict on one option at a time, and here it must "
            f"give the answer itself. Its template is: {trained}"
        ]
    return [f"{name} was trained in the layout {trained!r}, and is used here in {used!r}."]


def training_warnings(prompt: Prompt, rows: Sequence[Asked]) -> list[str]:
    record = prompt.provenance
    if record is None:
        return []
    warnings = [
        f"{ALARM}In the data it was trained on: {warning.removeprefix(ALARM)}"
        for warning in record.warnings
        if warning.startswith(ALARM)
    ]
    warnings += record.caveats
    has_contexts = any(row.context for row in rows)
    trained_with = {task.has_contexts for task in record.task_records}
    if trained_with == {True} and not has_contexts:
        warnings.append(
            "Trained with contexts, and these questions have none. See --column, or for one "
            "question --context."
        )
    if trained_with == {False} and has_contexts:
        warnings.append(
            "Trained without contexts, and these questions have them. See --no-context."
        )
    return warnings


def _trained_setting(prompt: Prompt, name: str) -> Any:
    """Another tool's prompt records none, and is read as the paper's are."""
    return (prompt.provenance.settings if prompt.provenance else RECIPES["paper"].flat())[name]


def _fitting_template(prompt: Prompt, rows: Sequence[Asked]) -> str | None:
    """The fixed layout has a place for everything."""
    return template if fits(template := trained_template(prompt), rows) else None
