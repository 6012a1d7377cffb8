"""The named layouts: how each kind of row becomes input text, and what stands for its answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase

from promptgraft.data.example import Asked, Task
from promptgraft.settings import RankRule, Recipe
from promptgraft.text.tokens import Tokenizer

TRUTH = ("True", "False")  # The labels of a yes-or-no task, however its file spells them.

UNANSWERABLE = "unanswerable"
_LETTER = re.compile(r"\(([A-Z])\)|([A-Z])[.):]?$|([A-Z])[.):] ")


@dataclass(frozen=True)
class Form:
    template: str
    marker: str | None = None  # Before each option of {choices}. None is the tokenizer's own.
    letters: bool = False  # The options are listed by letter, and the letter is the target.
    truth: tuple[str, str] | None = None  # The targets for True and False.
    no_answer: str = ""  # The target of a row that has no answer and no options.

    @property
    def has_signs(self) -> bool:
        """Its targets stand for the options. They are never cut, or two would be the same."""
        return bool(self.letters or self.truth)

    def words(self, options: Sequence[str]) -> tuple[str, ...]:
        """The target for each option."""
        if self.letters:
            return tuple(f"({letter})" for letter in ascii_uppercase[: len(options)])
        return self.truth or tuple(options)

    def option_in(self, written: str, options: Sequence[str]) -> str:
        """The option that a generated answer stands for, or else that answer itself."""
        if self.letters and written not in options and (found := _LETTER.match(written)):
            index = ascii_uppercase.index(found[found.lastindex or 0])
            rest = written[found.end() :].strip()  # "A. Lincoln" is a name, and no letter.
            if index < len(options) and (found[1] or options[index].startswith(rest)):
                return options[index]
        if self.truth and (first := re.match(r"\w+", written)):
            meanings = dict(zip(map(str.casefold, self.truth), options, strict=True))
            return meanings.get(first[0].casefold(), written)
        return written


@dataclass(frozen=True)
class Layout:
    """`usual` serves each kind of row that has no form of its own."""

    usual: Form
    listed: Form | None = None  # Shows a row's own options.
    # Shows its task's labels. Never by letter: one new label would give the others new letters.
    labelled: Form | None = None
    ranked: Form | None = None  # For a row's own options when they are ranked, in its place.
    ranked_alone: Form | None = None  # The same for a row with no context.
    truth: Form | None = None
    candidate: Form | None = None  # Is this proposed answer right?
    compares: bool = False  # Whether training compares a row's own options, by default.
    # Where it may abstain, the confidence is the `candidate` form's verdict on its answer.
    verifies: bool = False
    cue: str | None = None  # In a chat layout, the words that open the model's turn.

    def form(self, row: Asked, labels: tuple[str, ...], ranks: bool, most_labels: int) -> Form:
        if row.choices and ranks and self.ranked:
            return (None if row.context else self.ranked_alone) or self.ranked
        if not row.choices and labels == TRUTH:
            return (self.candidate if row.candidate else None) or self.truth or self.usual
        listing = self.listed if row.choices else self.labelled
        fits = (
            0 < len(row.choices or labels) <= (len(ascii_uppercase) if row.choices else most_labels)
        )
        return listing if listing and fits else self.usual


_PAPER = Form("question: {question}[ answer: {candidate}][ choice: {choices}][ context: {context}]")
_ASKED = "[Context: {context}\n]Question: {question}[\nProposed answer: {candidate}]"
_COMPLETION = Form(_ASKED + "[\nChoices:{choices}]\nAnswer:", marker="\n-")
_CHAT_LIST = Form(_ASKED + "\nChoices:{choices}\nAnswer with one of the choices.", marker="\n-")
_ENTAILS = " -> entailment/contradiction"
_LETTERED = Layout(
    _COMPLETION,
    listed=Form(_ASKED + "\nOptions:{choices}\nAnswer:", letters=True),
    labelled=Form(_ASKED + "\nOptions:{choices}\nAnswer:", marker="\n-"),
    truth=Form(_ASKED + "\nAnswer yes or no.\nAnswer:", truth=("yes", "no")),
    candidate=Form(_ASKED + "\nIs that right, yes or no?\nAnswer:", truth=("yes", "no")),
    compares=True,
)
# As Flan-T5 met SQuAD 2.0 in its training.
_MAY_DECLINE = Form(
    "[{context}\n]{question}[\nProposed answer: {candidate}][\nChoices:{choices}]"
    f' (If the question is {UNANSWERABLE}, say "{UNANSWERABLE}")',
    marker="\n-",
    no_answer=UNANSWERABLE,
)

LAYOUTS = {
    "paper": Layout(_PAPER),
    # The forms of SQuAD, BoolQ, MultiRC and MNLI in the training mixture of Raffel et al.
    "t5": Layout(
        _PAPER,
        ranked=Form(
            "mnli hypothesis: {question}[ {candidate}] {option} premise: {context}" + _ENTAILS
        ),
        ranked_alone=Form("mnli hypothesis: {option} premise: {question}[ {candidate}]" + _ENTAILS),
        truth=Form("boolq[ passage: {context}] question: {question}"),
        candidate=Form("multirc question: {question} answer: {candidate}[ paragraph: {context}]"),
        verifies=True,
        compares=True,
    ),
    "lettered": _LETTERED,
    "unanswerable": replace(_LETTERED, usual=_MAY_DECLINE),
    "completion": Layout(_COMPLETION),
    "chat": Layout(
        Form(_ASKED + "[\nChoices:{choices}]\nAnswer in a few words.", marker="\n-"),
        listed=_CHAT_LIST,
        labelled=_CHAT_LIST,
        # A small model picks from a list by position. It does better with each option as its
        # own answer to the bare question.
        ranked=Form(_ASKED + "\nAnswer in a few words."),
        truth=Form(_ASKED + "\nAnswer Yes or No.", truth=("Yes", "No")),
        candidate=Form(_ASKED + "\nIs that right? Answer Yes or No.", truth=("Yes", "No")),
        cue="Answer:",
    ),
}


def usual_rule(labels: Sequence[str]) -> RankRule:
    """A task's labels are the same in every row, so their lengths are a prior that training
    learns. A row's own options differ, and total probability would favour the short ones."""
    return "total" if labels else "per_character"


def layout_of(template: str) -> Layout:
    """From a layout's name or a custom text."""
    return LAYOUTS.get(template) or Layout(Form(template))


def suited_layout(name: str, tasks: Sequence[Task]) -> str:
    """Flan-T5 has a word for no answer, which only tasks that may have none should offer it."""
    if name not in ("lettered", "unanswerable"):
        return name
    declines = tasks and all(task.abstain for task in tasks) and not all(t.closed for t in tasks)
    return "unanswerable" if declines else "lettered"


def likely_layouts(tokenizer: Tokenizer, tasks: Sequence[Task]) -> list[str]:
    """The likeliest first."""
    names = tokenizer.likely.layouts
    if any(task.answer_format == "multi-choice" for task in tasks):
        names += tokenizer.likely.for_choices
    return [suited_layout(name, tasks) for name in names]


def usual_layout(tokenizer: Tokenizer, tasks: Sequence[Task], recipe: Recipe) -> str | None:
    """By the facts about a model alone. None is the tokenizer's fixed layout."""
    return likely_layouts(tokenizer, tasks)[0] if recipe.limits.choose_layout else None
