"""Run the code that an export's card shows."""

import re
from contextlib import chdir

from promptgraft import load_prompt


def card_source(folder):
    (code,) = re.findall(r"^```python\n(.*?)^```", (folder / "README.md").read_text(), re.S | re.M)
    assert "promptgraft" not in code
    if 'BACKBONE = "backbone"' in code:  # The card leaves a local folder's path to its reader.
        code = code.replace('"backbone"', repr(load_prompt(folder).backbone_name))
    return code


def card_code(folder):
    """The names that the model card's own code defines."""
    code, names = card_source(folder), {}
    with chdir(folder):
        exec(code, names)
    return names


def asked(rows):
    return [{key: value for key, value in row.items() if key != "answer"} for row in rows]
