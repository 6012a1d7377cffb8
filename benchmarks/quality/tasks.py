"""The public data sets that defaults are chosen on, read as their makers' files need."""

from functools import cache
from pathlib import Path

import promptgraft
from promptgraft.settings import ScoringRule

# The stored figures were scored under this rule, which is not the product's default. To change it,
# here and in matrix.toml, measure each table again as a whole.
SCORING: ScoringRule = "unicode"
SOURCES = (
    *("siqa", "cosmosqa", "commonsenseqa", "arc_easy", "boolq", "strategyqa"),
    *("wq", "nq_open", "squad", "squad2", "ropes"),
)
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
JOBS = ("contracts", "bookings", "banking")
OLDER_TASKS = ("bioasq", "tweetqa", "policyqa", "covidqa", "pubmedqa", "openbookqa")
TITLES = {
    **{"contracts": "Contracts", "bookings": "Bookings", "banking": "Banking"},
    **{"bioasq": "BioASQ", "tweetqa": "TweetQA", "policyqa": "PolicyQA"},
    **{"covidqa": "COVID-QA", "pubmedqa": "PubMedQA", "openbookqa": "OpenBookQA"},
}
FLAN_T5, T5 = "google/flan-t5-base", "google-t5/t5-base"
_CONTEXTS = {
    "ropes": ["background", "situation"],
    "strategyqa": "facts",
    "openbookqa": "fact1",
    "tweetqa": "Tweet",
}


@cache
def public_task(data: Path, name: str) -> promptgraft.Task:
    columns = {"context": _CONTEXTS[name]} if name in _CONTEXTS else None
    return promptgraft.load_task(data / name, columns=columns)
