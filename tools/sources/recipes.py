"""The data sets, and the sources that plain training makes from them.

ROPES, StrategyQA and ARC-Easy are left out. They stand in for a user's task while the rules of
`select` are chosen, which they can do only with sources that have not seen them.
"""

from dataclasses import dataclass

from promptgraft.data.example import AnswerFormat
from promptgraft.prompts.builtin import Credit

CREDITS = {
    task: Credit(task=task, title=title, makers=makers, licence=licence)
    for task, title, makers, licence in [
        ("squad", "SQuAD 1.1", "Rajpurkar et al. 2016", "CC BY-SA 4.0"),
        ("squad2", "SQuAD 2.0", "Rajpurkar et al. 2018", "CC BY-SA 4.0"),
        ("boolq", "BoolQ", "Clark et al. 2019", "CC BY-SA 3.0"),
        ("siqa", "Social IQa", "Sap et al. 2019", "CC BY 4.0"),
        ("cosmosqa", "Cosmos QA", "Huang et al. 2019", "CC BY 4.0"),
        ("commonsenseqa", "CommonsenseQA", "Talmor et al. 2019", "MIT"),
        ("wq", "WebQuestions", "Berant et al. 2013", "CC BY 4.0"),
        ("nq_open", "NQ-Open", "Kwiatkowski et al. 2019, Lee et al. 2019", "CC BY-SA 3.0"),
        ("snips", "SNIPS", "Coucke et al. 2018", "CC0"),
        ("clinc", "CLINC150", "Larson et al. 2019", "CC BY 3.0"),
        ("made-up", "Made-up notes", "promptgraft, model-written", "Apache-2.0"),
    ]
}


@dataclass(frozen=True)
class Kind:
    purpose: str
    formats: tuple[AnswerFormat, ...]
    rows: dict[str, int]  # Of each task. Each row is trained on once.
    parent: str | None = None  # The kind that it starts from.
    abstains: bool = False
    held_out: int = 200  # Rows that score it, shared among its tasks.


WRITTEN: tuple[AnswerFormat, ...] = ("extractive", "freeform")
KINDS = {
    "extractive": Kind("Copy the answer from a context", WRITTEN, {"squad": 5600}),
    "choice": Kind(
        "Pick one of a row's options",
        ("multi-choice",),
        {"siqa": 900, "commonsenseqa": 900, "cosmosqa": 300},
    ),
    "yes-no": Kind("Answer yes or no", ("categorical",), {"boolq": 800}),
    "freeform": Kind(
        "Answer with no context", ("freeform",), {"wq": 600, "nq_open": 600}, held_out=1000
    ),
    "all": Kind(
        "Any of these",
        (*WRITTEN, "categorical", "multi-choice"),
        {"squad": 600, "boolq": 350, "siqa": 250, "commonsenseqa": 300, "cosmosqa": 100}
        | {"wq": 100, "nq_open": 100},
        parent="extractive",
    ),
    "abstain": Kind(
        "Copy the answer, or say that there is none",
        WRITTEN,
        {"squad2": 1600},
        parent="extractive",
        abstains=True,
    ),
}


@dataclass(frozen=True)
class Family:
    model: str
    share: float  # Of each kind's rows. T5 reads a context again for each of its questions.
    abstaining: str | None = None  # A text in which the bare model abstains far better.


FAMILIES = {
    "smollm2": Family("HuggingFaceTB/SmolLM2-135M-Instruct", 1.0),
    "flan-t5-base": Family(
        "google/flan-t5-base",
        0.25,
        '{context} {question} (If the question is unanswerable, say "unanswerable")',
    ),
    "t5-base": Family("google-t5/t5-base", 0.25),
}
