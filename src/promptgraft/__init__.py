"""Soft-prompt tuning and prompt transfer for question answering.

The names in `__all__` are the public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from promptgraft.api.answerer import Answerer, load_prompts
    from promptgraft.api.asking import Answer, ask, ask_all
    from promptgraft.api.checking import Check, check
    from promptgraft.api.comparing import Forgetting, Similarity, forgetting, similarity
    from promptgraft.api.converting import convert
    from promptgraft.api.demo import demo
    from promptgraft.api.evaluating import evaluate
    from promptgraft.api.models import list_sources, load_model, load_prompt, make_prompt
    from promptgraft.api.reports import Report, report
    from promptgraft.api.selecting import select
    from promptgraft.api.studies import plan_study, run_study
    from promptgraft.api.tasks import list_tasks, load_task
    from promptgraft.api.training import train
    from promptgraft.data.example import Example, Task
    from promptgraft.errors import InputError, TrainingError
    from promptgraft.evaluation.evaluate import Evaluation
    from promptgraft.progress import Update
    from promptgraft.prompts.prompt import Prompt
    from promptgraft.search.results import Selection
    from promptgraft.studies.plan import Plan
    from promptgraft.studies.results import Study, read_study
    from promptgraft.training.result import Training

__all__ = [
    "Answer",
    "Answerer",
    "Check",
    "Evaluation",
    "Example",
    "Forgetting",
    "InputError",
    "Plan",
    "Prompt",
    "Report",
    "Selection",
    "Similarity",
    "Study",
    "Task",
    "Training",
    "TrainingError",
    "Update",
    "ask",
    "ask_all",
    "check",
    "convert",
    "demo",
    "evaluate",
    "forgetting",
    "list_sources",
    "list_tasks",
    "load_model",
    "load_prompt",
    "load_prompts",
    "load_task",
    "make_prompt",
    "plan_study",
    "read_study",
    "report",
    "run_study",
    "select",
    "similarity",
    "train",
]

# Names are imported on first use, so `--help` and reading results do not wait for torch.
_MODULES = {
    "api.answerer": ["Answerer", "load_prompts"],
    "api.asking": ["Answer", "ask", "ask_all"],
    "api.checking": ["Check", "check"],
    "api.comparing": ["Forgetting", "Similarity", "forgetting", "similarity"],
    "api.converting": ["convert"],
    "api.demo": ["demo"],
    "api.evaluating": ["evaluate"],
    "api.models": ["list_sources", "load_model", "load_prompt", "make_prompt"],
    "api.reports": ["Report", "report"],
    "api.selecting": ["select"],
    "api.studies": ["plan_study", "run_study"],
    "api.tasks": ["list_tasks", "load_task"],
    "api.training": ["train"],
    "training.result": ["Training"],
    "data.example": ["Example", "Task"],
    "errors": ["InputError", "TrainingError"],
    "evaluation.evaluate": ["Evaluation"],
    "progress": ["Update"],
    "prompts.prompt": ["Prompt"],
    "search.results": ["Selection"],
    "studies.plan": ["Plan"],
    "studies.results": ["Study", "read_study"],
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
