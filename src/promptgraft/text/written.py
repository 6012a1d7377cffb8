"""An instruction and solved rows, as the text that would stand in a prompt's place."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from promptgraft.data.example import Example
from promptgraft.data.splits import in_random_order
from promptgraft.errors import InputError
from promptgraft.text.encoding import Encoded, Encoder
from promptgraft.text.template import split_verdicts
from promptgraft.text.tokens import Tokens

_GAP = "\n\n"


class Writing(NamedTuple):
    instruction: str | None
    examples: tuple[Example, ...]
    text: str  # Put at the prompt's place in an input's text, it gives `tokens` there.
    tokens: Tokens


def pick_examples(rows: Sequence[Encoded], count: int, data_seed: int) -> list[Encoded]:
    """A smaller pick begins a larger one. Answers take turns, or a model would copy the label that
    it saw most."""
    met: Counter[tuple[str, ...]] = Counter()
    distinct = {row.example.fingerprint: row for row in rows}

    def turn(row: Encoded) -> int:
        met[row.example.answers[:1]] += 1
        return met[row.example.answers[:1]]

    return sorted(in_random_order([*distinct.values()], f"examples {data_seed}"), key=turn)[:count]


def write_out(
    encoder: Encoder, instruction: str | None, examples: Sequence[Example], asked: Example
) -> Writing:
    """`asked` is any row that could follow the text."""
    wording = encoder.wording
    solved = [one for example in examples for one in _solved(encoder, example)]
    said = [wording.as_text(instruction)] if instruction else []
    whole, head = wording.texts(encoder.as_taught(asked))[0][0], ""
    if chat := wording.chat:
        head = chat.opening.rstrip(" ") if encoder.place else ""
        turns = [text.removeprefix(chat.opening + chat.before) + chat.between for text in solved]
        if not chat.between.endswith(chat.before):
            # What closes the system turn cannot close an answer, so the rows stay in that turn.
            bare = [one.removeprefix(chat.opening + chat.before) for one in solved]
            rows = ["\n".join(one.rsplit(chat.closing, 1)) for one in bare]
            text = "".join([*(f"\n{line}" for line in said), *(_GAP + row for row in rows)])
        elif chat.before:  # It closes the system turn, and then the last answer in the same way.
            earlier = (chat.before + "".join(turns)).removesuffix(chat.before)
            text = "".join(f"\n{line}" for line in said) + earlier
        else:
            text = "".join([*(line + _GAP for line in said), *turns])
    else:
        text = "".join(part + _GAP for part in (*said, *solved))
    text, tokens = _in_place(encoder, head, text, whole.removeprefix(head))
    return Writing(instruction, tuple(examples), text, tokens)


def _solved(encoder: Encoder, example: Example) -> list[str]:
    """Each of its inputs, with the answer that training would teach."""
    wording, shown = encoder.wording, encoder.as_taught(example)
    answers = [" ".join(wording.as_text(encoder.target(example)).split())]
    if verdicts := split_verdicts(wording.form(example).template)[1]:
        answers = [verdicts[option not in example.answers] for option in example.choices]
    return [
        f"{text}{'' if text.endswith(':') else ' answer:'} {answer}".rstrip()
        for (text, _), answer in zip(wording.texts(shown), answers, strict=True)
    ]


def _in_place(encoder: Encoder, head: str, text: str, tail: str) -> tuple[str, Tokens]:
    """A text's tokens depend on its neighbours, so they are read from a whole input. Some
    tokenizers begin every input with a space, which the text must then end with."""
    for tried in (text, f"{text} "):
        first, bare, whole = (
            one.ids for one in encoder.tokenizer.tokenize([head, head + tail, head + tried + tail])
        )
        start, stop = len(first), len(first) + len(whole) - len(bare)
        if start < stop and whole[:start] + whole[stop:] == bare:
            return tried, tuple(whole[start:stop])
    raise InputError(
        "The written start has no tokens of its own: the model's tokenizer drops it, or joins it "
        "with the input. Give another text, or another --template."
    )
