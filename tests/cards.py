"""Run the code that an export's card shows."""

import re
from contextlib import chdir

from promptgraft import load_prompt


def card_code(folder):
    """The names that the model card's own code defines."""
    (code,) = re.findall(r"^```python\n(.*?)^```", (folder / "README.md").read_text(), re.S | re.M)
    if 'BACKBONE = "backbone"' in code:  # The card leaves a local folder's path to its reader.
        code = code.replace('"backbone"', repr(load_prompt(folder).backbone_name))
    names = {}
    with chdir(folder):
        exec(code, names)
    return names
