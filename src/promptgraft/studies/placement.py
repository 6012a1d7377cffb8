"""Where the caller wants a study to run."""

from dataclasses import dataclass

import torch

from promptgraft.backbones.hardware import choose_device
from promptgraft.errors import InputError
from promptgraft.studies.cluster.connection import check_ray
from promptgraft.training.checkpoints import check_interval


@dataclass(frozen=True)
class Placement:
    address: str | None
    workers: int | None  # At most. On a cluster, by default as many as fit.
    threads: int | None  # For each worker.
    device: str
    checkpoint_seconds: float

    @property
    def uses_ray(self) -> bool:
        return self.address is not None or self.workers is not None

    def check(self) -> None:
        check_interval(self.checkpoint_seconds)
        for name, count in (("workers", self.workers), ("threads", self.threads)):
            if count is not None and count < 1:
                raise InputError(f"The number of {name} is {count}. Give 1 or more.")
        if not self.uses_ray:
            return
        check_ray()
        if self.device not in ("auto", "cpu", "cuda"):
            raise InputError("With --ray or --workers, the device is auto, cpu or cuda.")
        gpus = torch.cuda.device_count()
        if self.address is not None or self.device == "cpu" or (self.workers or 0) <= gpus:
            return
        if self.device == "cuda" or (gpus and choose_device("auto").type == "cuda"):
            raise InputError(
                f"There are {gpus} GPU(s) for {self.workers} workers. Give fewer, or --device cpu."
            )
