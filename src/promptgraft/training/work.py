"""The work that carries out some specs: on a validation split, or by cross-validation."""

from collections.abc import Sequence

from promptgraft.backbones.protocol import Backbone
from promptgraft.settings import Execution
from promptgraft.training.folds import CrossValidation
from promptgraft.training.optimizer import ModelWith
from promptgraft.training.race import Race
from promptgraft.training.run import Run
from promptgraft.training.spec import RunSpec

Work = Run | Race | CrossValidation


def run_of(
    spec: RunSpec, backbone: Backbone, execution: Execution, model_with: ModelWith | None = None
) -> Run | CrossValidation:
    if spec.data.cross_validated:
        return CrossValidation([spec], backbone, execution, model_with)
    return Run(spec, backbone, execution, model_with)


def race_of(
    specs: Sequence[RunSpec], backbone: Backbone, execution: Execution, budget: int | None
) -> Race | CrossValidation:
    if specs[0].data.cross_validated:
        return CrossValidation(specs, backbone, execution)
    return Race(specs, backbone, execution, budget)
