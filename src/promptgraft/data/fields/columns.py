"""Decide which column plays which role."""

import re
import string
import unicodedata
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache

from promptgraft.data.fields.gold import names_no_gold
from promptgraft.data.options import ReadOptions
from promptgraft.data.paths import column_key, split_path
from promptgraft.data.records import ColumnError, column_flag

# Evaluation tools keep the gold answer here, and a model's own in `answer` or `response`.
_REFERENCES = (
    "groundtruth groundtruths groundtruthanswer referenceanswer "
    "expectedoutput expectedanswer expectedresponse expected ideal idealanswer "
    "referenceresponse referenceresponses referenceoutput"
)
_PLAIN_ANSWERS = "answer answers answertext correctanswer goldanswer"
# For each role, groups of names from the surest to the vaguest. The first group present wins.
USUAL_NAMES = {
    "question": [
        "question questions questiontext questionstem",
        "query utterance q",
        "prompt instruction",
        "input",
        "userinput",
        "front",
    ],
    "context": [
        "context contexts passage paragraph",
        "plot article document story",
        "text support input",
        "referencecontexts",
        "retrievedcontexts retrievalcontext",
    ],
    "answer": [
        _REFERENCES,
        _PLAIN_ANSWERS,
        "label answerkey answerindex answeridx correct correctoption gold",
        "target a goldlabel bestanswer rightanswer",
        "reference references correctanswers correctindex",
        "output completion",
        "response",
        "answerresponses chosen preferredoutput back",
    ],
    "choices": ["choices options endings"],
    "candidate": ["candidate candidateanswer"],
    "id": ["id", "questionid qid"],
}
_OPTION_COLUMN = re.compile(r"(|answer|option|choice|ending|opt|op)([a-z]|\d{1,2})")
_NUMBERED_ANSWER = re.compile(r"answer\d+")
_REMARK = re.compile(r"(?is)(?<=.\w)(\(s\))?+(\s+[-\u2013:]\s|\s*\(|\s*\n|\Z)[^?]*\Z")
_LONGEST_NAME = 200

Columns = dict[str, tuple[str, ...]]  # Each role's columns, or paths into them.


def header_strength(names: Sequence[str], options: ReadOptions) -> int:
    """How many roles these names would fill: 0 unless they have a question, or a text with its
    answer."""
    found = match_columns(names, options)
    return len(found) if "question" in found or found.keys() >= {"context", "answer"} else 0


def assign_columns(
    names: Sequence[str], options: ReadOptions, where: str, is_filled: Callable[[str], bool]
) -> Columns:
    """Map each role to its columns. Only the roles that the user named must exist."""
    keys = set(map(column_key, names))
    for role in options.columns:
        if any(split_path(name, keys) is None for name in listed(role, options, keys)):
            raise missing_column(where, role, names, options)
    return match_columns(names, options, is_filled)


def are_numbered_answers(names: Sequence[str]) -> bool:
    """From 1, as people number them. CosmosQA's options count from 0, and SIQA's have letters."""
    return len(names) > 1 and _bare_key(names[0]) == "answer1"


def doubtful_choices(columns: Columns, ignored: Sequence[str], options: ReadOptions) -> list[str]:
    """Say where a vague name decided a role, so that a wrong guess does not pass unseen."""
    doubts = []
    answers, context = columns.get("answer", ("",)), columns.get("context", ("",))[0]
    contested = " ".join(USUAL_NAMES["answer"][2:]).split()
    if column_key(answers[0]) in _REFERENCES.split():
        contested = [column_key(answers[0]), *_PLAIN_ANSWERS.split()]
    elif column_key(answers[0]) in _PLAIN_ANSWERS.split():
        contested = [column_key(answers[0]), "reference"]  # It may be the gold, or a citation.
    rivals = [name for name in ignored if column_key(name) in contested]
    more = [name for name in ignored if _NUMBERED_ANSWER.fullmatch(column_key(name))]
    if "answer" in options.columns:
        doubts += [
            f"{name!r} is read as the answer, though its name says that it holds guesses or wrong "
            "responses. Scores will measure agreement with those."
            for name in filter(names_no_gold, answers)
        ]
    elif column_key(answers[0]) in contested and rivals:
        doubts.append(
            f"{answers[0]!r} was taken as the answer, and {rivals[0]!r} ignored. "
            f"To take that one, pass {column_flag('answer', rivals[0])}"
        )
    elif are_numbered_answers(answers):
        doubts.append(
            f"{', '.join(map(repr, answers))} were all taken as right answers. If they are "
            "options, name the column that says which is right."
        )
    elif more and answers[0] and "choices" not in columns:
        doubts.append(
            f"{more[0]!r} was ignored. To accept those answers too, pass "
            + column_flag("answer", *answers, *more)
        )
    unlabelled = "answer" not in columns and "choices" not in options.columns
    if unlabelled and are_numbered_answers(choices := columns.get("choices", ())):
        doubts.append(
            f"{', '.join(map(repr, choices))} were taken as options. If they are right answers, "
            f"pass {column_flag('choices')}"
        )
    if (
        "context" not in options.columns
        and "question" in columns
        and not options.no_context
        and column_key(context) == "text"
    ):
        doubts.append(
            f"{context!r} was taken as the context. Some exports put the answer in that "
            f"column too. Confirm it with {column_flag('context', context)} or drop it with "
            + column_flag("context")
        )
    return doubts


def missing_column(
    where: str, role: str, names: Sequence[str], options: ReadOptions
) -> ColumnError:
    wanted = f" named {options.columns[role]!r}" if role in options.columns else ""
    present = ", ".join(repr(name[:40]) for name in names[:30] if name)
    how = "by its number with" if options.no_header else "in the header, or with"
    fix = f"Name the right one {how} --column {role}=NAME."
    if role == "question" and not wanted:
        fix += " For texts with no questions, pass --column context=NAME --column answer=NAME."
    cause = f"no {role} column{wanted} among {present or 'no columns'}"
    return ColumnError(where, role, cause, fix)


def listed(role: str, options: ReadOptions, keys: Collection[str] = ()) -> list[str]:
    """A user's names for one role. An empty name switches the role off."""
    given = options.columns[role]
    if isinstance(given, list):
        return given
    if given and column_key(given) in keys and not options.no_header:  # There, 1,2 is not 12.
        return [given]
    return [name.strip() for name in given.split(",") if name.strip()]


def match_columns(
    names: Sequence[str], options: ReadOptions, is_filled: Callable[[str], bool] = bool
) -> Columns:
    """Where the names as they are will not do, `Question - max 120 characters` is `Question`."""
    exact = {name: column_key(name) for name in names if name}
    found = _match(exact, options, is_filled)
    settled, taken = {name for role in found for name in found[role]}, set(exact.values())
    bare = {n: key for n in exact if n not in settled and (key := _bare_key(n)) not in taken}
    if not bare:
        return found
    more = _match(exact | bare, options, is_filled)
    if found.keys() | options.columns.keys() >= {"question", "answer"}:
        return {**{role: more[role] for role in more.keys() & {"choices"}}, **found}
    return more


@lru_cache(maxsize=4096)
def _bare_key(name: str) -> str:
    name = unicodedata.normalize("NFKC", name[:_LONGEST_NAME])  # Full-width brackets are brackets.
    remark = None if names_no_gold(name) else _REMARK.search(name)
    if not remark:
        return column_key(name)
    plural = "s" if remark[1] else ""  # As in Answer(s).
    return column_key(name[: remark.start()] + plural)


def _match(
    keys_of: dict[str, str], options: ReadOptions, is_filled: Callable[[str], bool]
) -> Columns:
    every: dict[str, list[str]] = {}
    for name, key in keys_of.items():
        every.setdefault(key, []).append(name)
    free, entered = dict(every), set()

    def claim(wanted: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for key in wanted for name in free.pop(key, []))

    def any_filled(keys: Sequence[str]) -> bool:
        return any(is_filled(name) for key in keys for name in free.get(key, ()))

    found: Columns = dict.fromkeys(options.columns, ())
    for role in options.columns:
        for name in listed(role, options, every):
            key, steps = split_path(name, every) or ("", [])
            found[role] += (name,) if steps else tuple(every.get(key, ()))
            if steps:
                entered.add(key)
            else:
                free.pop(key, None)
    if every.keys() >= {"instruction", "input"} and "context" not in found:
        free.pop("text", None)  # Alpaca's is the whole row, with its answer.
    named = not options.no_header  # Columns that we numbered are no run of options.
    if "choices" not in found and named and not any_filled(USUAL_NAMES["choices"][0].split()):
        found["choices"] = claim(_option_columns(list(free)))
    for role, groups in USUAL_NAMES.items():
        if role in options.columns or found.get(role):
            continue
        # A column that a path enters is not taken whole on the strength of a vague name.
        keys = [[k for k in g.split() if k not in entered or k.startswith(role)] for g in groups]
        present = [group for group in keys if not free.keys().isdisjoint(group)]
        filled = [group for group in present if role == "id" or any_filled(group)]
        found[role] = claim(next(iter(filled or present), []))
    if not found["answer"] and "answer" not in options.columns and len(found["choices"]) > 1:
        sure = [*_PLAIN_ANSWERS.split(), "correct"]  # As in choices=correct_answer,distractor1.
        found["answer"] = tuple(name for name in found["choices"] if column_key(name) in sure)
    guessed = options.columns.keys().isdisjoint(("answer", "choices"))
    if not found["answer"] and guessed and are_numbered_answers(found["choices"]):
        found["answer"] = found.pop("choices")
    return {role: columns for role, columns in found.items() if columns}


def _option_columns(keys: list[str]) -> list[str]:
    """The longest run such as A, B, C or answer0, answer1, in its own order."""
    stems = dict.fromkeys(match[1] for key in keys if (match := _OPTION_COLUMN.fullmatch(key)))
    best: list[str] = []
    for stem in stems:
        numbers = [str(number) for number in range(100)]
        for suffixes in (string.ascii_lowercase, numbers, numbers[1:]):
            run: list[str] = []
            while len(run) < len(suffixes) and stem + suffixes[len(run)] in keys:
                run.append(stem + suffixes[len(run)])
            best = max(best, run, key=len)
    return best if len(best) > 1 else []
