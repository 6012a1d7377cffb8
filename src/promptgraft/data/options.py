"""Everything a user can say about how their data is to be read."""

import codecs
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import field_validator

from promptgraft.data.example import AnswerFormat, Evidence
from promptgraft.errors import suggest
from promptgraft.validation import Settings

ROLES = ("question", "context", "answer", "choices", "candidate", "id")

LabelStyle = Literal["text", "letters", "from-0", "from-1"]


class ReadOptions(Settings):
    columns: dict[str, str | list[str]] = {}  # noqa: RUF012 - pydantic copies defaults
    answer_format: AnswerFormat | None = None
    evidence: Evidence | None = None
    labels: LabelStyle | None = None
    template: str | None = None
    no_context: bool = False
    no_header: bool = False
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    abstain: bool = False
    no_answer_markers: tuple[str, ...] = ()

    @property
    def keeps_unanswerable(self) -> bool:
        return self.abstain or bool(self.no_answer_markers)

    @field_validator("no_answer_markers", mode="before")
    @classmethod
    def _one_marker_or_several(cls, markers: Any) -> Any:
        return (markers,) if isinstance(markers, str) else markers

    @field_validator("columns", mode="before")
    @classmethod
    def _numbers_as_names(cls, columns: Any) -> Any:
        def named(given: Any) -> Any:
            if isinstance(given, list | tuple | range):
                return list(map(named, given))
            return str(given) if type(given) is int else given

        if not isinstance(columns, Mapping):
            return columns
        return {role: named(given) for role, given in columns.items()}

    @field_validator("columns")
    @classmethod
    def _known_roles(cls, columns: dict[str, str | list[str]]) -> dict[str, str | list[str]]:
        for role in columns:
            if role not in ROLES:
                raise ValueError(f"unknown role {role!r}. {suggest(role, ROLES)}")
        return columns

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {encoding!r}. Try cp1252 or utf-16.") from None
        return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
