"""Give a training row its options in a new order, so that a prompt cannot learn a position."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from promptgraft.text.encoding import Encoded, Encoder
from promptgraft.text.template import template_fields

# Such an option means something else once the others have moved.
_NAMES_OTHERS = re.compile(
    r"\b(the|of|options?|answers?|choices?) (above|below)\b"
    r"|^(both |either |neither |only )?\(?[a-h1-8]\)?(,| and| or| nor| &) \(?[a-h1-8]\)?(\W|$)",
    re.IGNORECASE,
)


def shuffled(
    batch: Sequence[Encoded], encoder: Encoder, generator: np.random.Generator
) -> list[Encoded]:
    def moves(row: Encoded) -> bool:
        shown = "choices" in template_fields(encoder.wording.form(row.example).template)
        choices = row.example.choices
        return shown and bool(choices) and not any(map(_NAMES_OTHERS.search, choices))

    examples = [
        replace(
            example,
            choices=tuple(example.choices[i] for i in generator.permutation(len(example.choices))),
        )
        for example in (row.example for row in batch if moves(row))
    ]
    rows = iter(encoder.encode(examples))
    return [next(rows) if moves(row) else row for row in batch]
