"""Draw figures as SVG and PDF, in a process of their own.

vl-convert's JavaScript engine reserves far more address space than it uses, and where it cannot,
as under `ulimit -v`, it aborts its process. The child runs this file, and needs no promptgraft.
"""

import json
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import vl_convert

# In JSON text. The renderer aborts on these characters too.
_NOT_IN_XML = re.compile(r"(\\\\)|\\(?:[bf]|u00[01].|ufff[ef])")


class DrawingError(Exception):
    """The message is the renderer's own."""


def draw_figures(specs: Mapping[str, Mapping[str, Any]]) -> dict[str, bytes]:
    """From each figure's name and Vega-Lite spec, each file's name and content."""
    text = _NOT_IN_XML.sub(lambda found: found[1] or "?", json.dumps(specs))
    with TemporaryDirectory() as folder:  # A core dump goes with it.
        command = [sys.executable, "-P", __file__]
        child = subprocess.run(command, input=text.encode(), capture_output=True, cwd=folder)
        if child.returncode:
            said = child.stderr.decode(errors="replace").lstrip("#\n ").partition("\n")[0]
            raise DrawingError(said[:200] or f"exit status {child.returncode}")
        names = [f"{name}.{ending}" for name in specs for ending in ("svg", "pdf")]
        return {name: Path(folder, name).read_bytes() for name in names}


if __name__ == "__main__":
    sys.tracebacklimit = 0  # So that the cause is the first line.
    for name, spec in json.load(sys.stdin).items():
        Path(f"{name}.svg").write_bytes(vl_convert.vegalite_to_svg(spec).encode())
        Path(f"{name}.pdf").write_bytes(vl_convert.vegalite_to_pdf(spec))
