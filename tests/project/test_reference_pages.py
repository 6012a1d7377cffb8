from typing import get_args

import pytest

from promptgraft import settings
from promptgraft.text.layouts import LAYOUTS
from tools.reference_pages import DOCS, pages


@pytest.mark.parametrize("name", ["commands.md", "settings.md"])
def test_the_page_says_what_the_code_does(name):
    assert (DOCS / name).read_text(encoding="utf-8") == pages()[DOCS / name], "Run `make docs`."


def test_every_setting_is_described_with_its_choices():
    def words(kind):
        return (
            [kind] if isinstance(kind, str) else [w for own in get_args(kind) for w in words(own)]
        )

    page = pages()[DOCS / "settings.md"]
    for name, field in settings.AllSettings.model_fields.items():
        (row,) = (line for line in page.splitlines() if line.startswith(f"| `{name}` |"))
        assert row.endswith(f"| {' '.join(field.description.split())} |")
        assert [word for word in words(field.annotation) if f"`{word}`" not in row] == []


def test_every_layout_is_named():
    assert f"A layout ({', '.join(LAYOUTS)})" in pages()[DOCS / "commands.md"]


def test_the_few_row_column_follows_the_recipe(monkeypatch):
    monkeypatch.setitem(settings.FEW_ROWS, "beta1", 0.123)
    assert "| `beta1` | 0.9 | 0.9 | 0.123 |" in pages()[DOCS / "settings.md"]
