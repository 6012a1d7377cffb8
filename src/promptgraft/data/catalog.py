"""The paper's 16 tasks, and where the hub keeps their data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from promptgraft.data.example import AnswerFormat, Evidence
from promptgraft.data.options import LabelStyle, ReadOptions
from promptgraft.data.splits import VALID_FROM

_BYTES_FOR_A_TOKEN = 4


@dataclass(frozen=True)
class CatalogTask:
    answer_format: AnswerFormat
    evidence: Evidence
    repository: str
    commit: str
    files: str  # A pattern, in which {split} is the hub's name for the split.
    hub_rows: Mapping[str, int]  # Of the splits that have answers.
    # Typical lengths in T5's tokens, to plan a study before anything is downloaded. NewsQA's
    # are a guess. Its contexts, like DuoRC's and TriviaQA's, run past the input limit.
    question_tokens: int  # With the choices or the candidate.
    context_tokens: int
    answer_tokens: int
    choices: int = 0
    labels: LabelStyle | None = None
    unanswerable: Mapping[str, int] = field(default_factory=dict)
    no_context: bool = False
    unread_bytes: int = 0  # What its files hold beside the text that the model reads.

    @property
    def unpacked_bytes(self) -> int:
        """Roughly. The download is compressed, and so smaller."""
        tokens = self.question_tokens + self.context_tokens + self.answer_tokens
        return self.unread_bytes + _BYTES_FOR_A_TOKEN * tokens * sum(self.hub_rows.values())

    @property
    def rows(self) -> dict[str, int]:
        """The size of train, valid and test under the paper's split rule."""
        train, *held_out = (n - self.unanswerable.get(s, 0) for s, n in self.hub_rows.items())
        if len(held_out) == 2:
            return {"train": train, "valid": held_out[0], "test": held_out[1]}
        cut = int(VALID_FROM * train)
        return {"train": cut, "valid": train - cut, "test": held_out[0]}

    def read_options(self, given: ReadOptions) -> ReadOptions:
        """What the user stated, and the catalog's word on the rest."""
        return given.model_copy(
            update={
                "answer_format": given.answer_format or self.answer_format,
                "evidence": given.evidence or self.evidence,
                "labels": given.labels or self.labels,
                "no_context": self.no_context,
            }
        )


_WITH_CONTEXT = {
    "duorc": CatalogTask(
        *("freeform", "partial", "ibm-research/duorc", "2de12436b8945030c283bf4af83925d60efe10c6"),
        files="SelfRC/{split}-*",
        hub_rows={"train": 60_721, "validation": 12_961, "test": 12_559},
        unanswerable={"train": 627, "validation": 116, "test": 144},
        question_tokens=13,
        context_tokens=900,
        answer_tokens=5,
    ),
    "nq_open": CatalogTask(
        *("freeform", "none", "google-research-datasets/nq_open"),
        commit="5dd9790a83002ad084ddeb7c420dc716852c6f28",
        files="nq_open/{split}-*",
        hub_rows={"train": 87_925, "validation": 3_610},
        question_tokens=15,
        context_tokens=0,
        answer_tokens=5,
    ),
    "wq": CatalogTask(
        *("freeform", "none", "stanfordnlp/web_questions"),
        commit="0e473cbe21d1e91ec18da343644498be6a3f5454",
        files="data/{split}-*",
        hub_rows={"train": 3_778, "test": 2_032},
        question_tokens=15,
        context_tokens=0,
        answer_tokens=5,
    ),
    "newsqa": CatalogTask(
        *("extractive", "single", "lucadiliello/newsqa"),
        commit="728e52920b8e4ffcfaad93fa47556f26a1d82546",
        files="data/{split}-*",
        hub_rows={"train": 74_160, "validation": 4_212},
        question_tokens=13,
        context_tokens=700,
        answer_tokens=7,
    ),
    "squad": CatalogTask(
        *("extractive", "single", "rajpurkar/squad", "7b6d24c440a36b6815f21b70d25016731768db1f"),
        files="plain_text/{split}-*",
        hub_rows={"train": 87_599, "validation": 10_570},
        question_tokens=17,
        context_tokens=175,
        answer_tokens=6,
    ),
    "boolq": CatalogTask(
        *("categorical", "single", "google/boolq", "35b264d03638db9f4ce671b711558bf7ff0f80d5"),
        files="data/{split}-*",
        hub_rows={"train": 9_427, "validation": 3_270},
        question_tokens=15,
        context_tokens=140,
        answer_tokens=3,
    ),
    "multirc": CatalogTask(
        *("categorical", "single", "aps/super_glue", "3de24cf8022e94f4ee4b9d55a6f539891524d646"),
        files="multirc/{split}-*",
        hub_rows={"train": 27_243, "validation": 4_848},
        question_tokens=25,
        context_tokens=330,
        answer_tokens=3,
    ),
    "triviaqa": CatalogTask(
        *("freeform", "partial", "mandarjoshi/trivia_qa"),
        commit="0f7faf33a3908546c6fd5b73a660e0f8ff173c2f",
        files="unfiltered/{split}-*",
        hub_rows={"train": 87_622, "validation": 11_313},
        unread_bytes=30 * 10**9,  # Whole web pages.
        question_tokens=24,
        context_tokens=900,
        answer_tokens=5,
    ),
    "cosmosqa": CatalogTask(
        *("multi-choice", "partial", "allenai/cosmos_qa"),
        commit="ed50fe83db62b355759053b1cd5eef344ee371e0",  # On refs/convert/parquet.
        files="default/{split}/*",
        hub_rows={"train": 25_262, "validation": 2_985},
        choices=4,
        labels="from-0",
        question_tokens=67,
        context_tokens=95,
        answer_tokens=12,
    ),
    "siqa": CatalogTask(
        *("multi-choice", "partial", "allenai/social_i_qa"),
        commit="537a2ec8ec565adc0b70b70752893e59e024df26",  # On refs/convert/parquet.
        files="default/{split}/*",
        hub_rows={"train": 33_410, "validation": 1_954},
        choices=3,
        labels="from-1",
        question_tokens=30,
        context_tokens=20,
        answer_tokens=5,
    ),
}


def _without_context(task: CatalogTask) -> CatalogTask:
    return replace(
        task,
        answer_format="freeform" if task.answer_format == "extractive" else task.answer_format,
        evidence="none",
        files=task.files.replace("unfiltered/", "unfiltered.nocontext/"),
        context_tokens=0,
        no_context=True,
        unread_bytes=0,
    )


CATALOG = _WITH_CONTEXT | {
    f"{name}-noctx": _without_context(_WITH_CONTEXT[name])
    for name in ("squad", "boolq", "multirc", "triviaqa", "cosmosqa", "siqa")
}


def catalog_task(name: str, no_context: bool) -> CatalogTask:
    return _without_context(CATALOG[name]) if no_context else CATALOG[name]


def download_bytes(tasks: Iterable[CatalogTask]) -> int:
    """Unpacked. A task with no context shares its twin's files, if it has none of its own."""
    whole = {(task.repository, task.files): task for task in reversed(CATALOG.values())}
    return sum(whole[files].unpacked_bytes for files in {(t.repository, t.files) for t in tasks})
