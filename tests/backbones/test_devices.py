"""Which device is taken. The CPU stands in for the others, with a flaw where a test gives one."""

from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from promptgraft import InputError, load_model
from promptgraft.backbones import hardware
from promptgraft.backbones.hardware import choose_device
from promptgraft.studies.workers import Placement

aten, CPU = torch.ops.aten, torch.device("cpu")
no_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="needs CUDA not to start")


class IgnoresStrides(TorchDispatchMode):
    """These kernels read a tensor as if its numbers lay side by side."""

    def __init__(self, *operations):
        super().__init__()
        self.operations = operations

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket in self.operations:
            args = [a.as_strided(a.shape, torch.empty(a.shape).stride()) for a in args]
        return operation(*args, **kwargs or {})


@pytest.fixture(autouse=True)
def _no_verdict_is_remembered():
    remembering = (hardware.device_fault, hardware._passes)
    for function in remembering:
        function.cache_clear()
    yield
    for function in remembering:
        function.cache_clear()


@pytest.fixture
def present(monkeypatch):
    """Takes each kind of device with the mode in which it computes."""

    def add(**modes):
        real = hardware._losses_and_gradient

        def compute(model, device):
            with modes.get(device.type, nullcontext()):
                return real(model, CPU)

        monkeypatch.setattr(hardware, "_losses_and_gradient", compute)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: int("cuda" in modes))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: "mps" in modes)

    return add


@pytest.mark.parametrize(
    ("kinds", "expected"), [(["cuda", "mps"], "cuda"), (["mps"], "mps"), ([], "cpu")]
)
def test_the_best_sound_device_is_taken(present, caplog, kinds, expected):
    present(**dict.fromkeys(kinds, nullcontext()))
    state = torch.get_rng_state()
    with torch.no_grad():
        assert choose_device("auto").type == expected
    assert (caplog.text, torch.get_rng_state().equal(state)) == ("", True)


@pytest.mark.parametrize(
    ("kernel", "wrong"),
    [(aten.silu_backward, "gradient"), (aten.silu, "loss"), (aten.gelu, "loss")],
)
def test_a_kernel_that_is_wrong_on_strided_tensors_is_found(present, caplog, kernel, wrong):
    present(mps=IgnoresStrides(kernel))
    assert choose_device("auto") == choose_device("auto") == CPU
    assert caplog.text.count(f"Not using mps: a tiny model's {wrong} there differs") == 1


def test_the_next_device_is_tried(present):
    present(cuda=IgnoresStrides(aten.silu_backward), mps=nullcontext())
    assert choose_device("auto").type == "mps"


def test_a_named_device_that_starts_is_taken_with_a_warning(present, monkeypatch, caplog):
    present(mps=IgnoresStrides(aten.silu_backward))
    assert hardware.device_fault(torch.device("mps"))
    monkeypatch.setattr(torch, "zeros", lambda *_, **__: None)
    assert choose_device("mps").type == "mps"
    assert "Results on mps may be wrong" in caplog.text


@no_cuda
def test_a_gpu_that_is_counted_but_cannot_start(monkeypatch, tiny_folder, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert load_model(tiny_folder).device == CPU
    assert "Not using cuda: it fails on a tiny model" in caplog.text
    with pytest.raises(InputError, match=r"cuda cannot start .*--device cpu"):
        load_model(tiny_folder, device="cuda")
    Placement(None, 2, None, "auto", 30).check()  # Two workers, which then run on CPUs.


def test_a_sound_gpu_bounds_the_workers(present):
    present(cuda=nullcontext())
    with pytest.raises(InputError, match="1 GPU"):
        Placement(None, 2, None, "auto", 30).check()


@pytest.mark.parametrize(
    ("device", "capability", "recipe", "expected"),
    [
        ("cuda", (9, 0), "default", "bf16"),
        ("cuda", (7, 5), "default", "fp32"),
        ("cuda", (9, 0), "paper", "fp32"),
        ("cpu", (9, 0), "default", "fp32"),
    ],
)
def test_training_takes_bf16_on_a_gpu_that_has_it(
    monkeypatch, device, capability, recipe, expected
):
    monkeypatch.setattr(hardware, "choose_device", torch.device)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert hardware.training_precision(device, recipe) == expected
