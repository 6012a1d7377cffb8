"""Results as small tables: their rows for a terminal, and HTML for a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from promptgraft.prompts.provenance import Score

Rows = list[list[str]]  # The first is the header.


def interval(bounds: tuple[float, float]) -> str:
    return f"{bounds[0]:.1f}-{bounds[1]:.1f}"


def score_rows(scores: Iterable[tuple[str, Score]], baselines: Mapping[str, Score]) -> Rows:
    named = [*scores, *((f"baseline: {name}", score) for name, score in baselines.items())]
    return [["", "EM", "95% interval", "F1", "95% interval"]] + [
        [name, f"{s.em:.1f}", interval(s.em_interval), f"{s.f1:.1f}", interval(s.f1_interval)]
        for name, s in named
    ]


def html_page(tables: Mapping[str, Rows], notes: Sequence[str], warnings: Iterable[str]) -> str:
    def line(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    parts = [
        f"<table><caption>{escape(title)}</caption><thead>{line('th', header)}</thead>"
        f"<tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
        for title, (header, *rows) in tables.items()
    ]
    parts += [f"<p>{escape(note)}</p>" for note in notes]
    parts += [f"<p><b>Warning:</b> {escape(warning)}</p>" for warning in warnings]
    # Without these classes, a notebook typesets whatever stands between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
