"""What the engines ask of a device, against what torch declares for Apple's GPUs.

The meta device stands in, since it takes every branch that is not the CPU's. No value is checked.
"""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from importlib.resources import files

import pytest
import torch
import yaml
from middle import generated
from test_engine import VARIANTS as T5_VARIANTS
from test_llama_engine import VARIANTS as LLAMA_VARIANTS
from test_llama_engine import save as save_llama
from tiny import FAST, choice_rows, colour_rows, save_tiny_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from promptgraft import InputError, evaluate, load_model, train
from promptgraft.backbones.hardware import check_precision
from promptgraft.backbones.llama import weights as llama_weights
from promptgraft.backbones.protocol import Decoding, Query
from promptgraft.backbones.t5 import weights as t5_weights

aten, META = torch.ops.aten, torch.device("meta")
COMPOSITE = ("ImplicitAutograd", "ExplicitAutograd", "ExplicitAutogradNonFunctional")
SERVES_MPS = {"MPS", *(f"Composite{kind}" for kind in COMPOSITE)}


@cache
def declared():
    """Each operation's entry in torch's own table of kernels, which is the same on any system."""
    table = files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    entries = yaml.load(table.read_text("utf-8"), yaml.CSafeLoader)
    return {entry["func"].partition("(")[0]: entry for entry in entries}


def has_kernel(name):
    entry = declared().get(name)
    if entry is None:
        return False
    keys = {key for group in entry.get("dispatch", ()) for key in group.split(", ")}
    if delegate := entry.get("structured_delegate"):
        return "MPS" in keys or has_kernel(delegate)
    return not keys or bool(keys & SERVES_MPS)  # With no keys, it is made of other operations.


class AsIfMps(TorchDispatchMode):
    """Notes what MPS could not do, and makes up the values that are read back."""

    def __init__(self):
        super().__init__()
        self.seen, self.faults = set(), defaultdict(set)
        self._generator = torch.Generator().manual_seed(0)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = self._run(operation, args, kwargs)
        there = [t for t in tree_leaves((args, kwargs, result)) if getattr(t, "is_meta", False)]
        if there:
            name = operation.name().removeprefix("aten::")
            self.seen.add(name)
            if not has_kernel(name):
                self.faults["no kernel"].add(name)
            if any(t.dtype in (torch.float64, torch.complex128) for t in there):
                self.faults["64-bit floats"].add(name)
            if kwargs.get("non_blocking") or (operation is aten.copy_.default and any(args[2:])):
                self.faults["a copy that may outlast its source"].add(name)
        return result

    def _run(self, operation, args, kwargs):
        if args and getattr(args[0], "is_meta", False):
            if operation in (aten._local_scalar_dense.default, aten.equal.default):
                return 1.0 if args[0].is_floating_point() and len(args) == 1 else True
            if operation is aten._to_copy.default and kwargs.get("device", META) != META:
                values = torch.empty(args[0].shape).uniform_(3, 50, generator=self._generator)
                return values.to(kwargs.get("dtype") or args[0].dtype)
        return operation(*args, **kwargs)


def off_the_cpu(folder, variant, precision):
    if variant in T5_VARIANTS:
        save_tiny_model(folder, **T5_VARIANTS[variant])
        source, convert = AutoModelForSeq2SeqLM.from_pretrained(folder), t5_weights.convert
    else:
        save_llama(folder, *LLAMA_VARIANTS[variant])
        source, convert = AutoModelForCausalLM.from_pretrained(folder), llama_weights.convert
    engine = load_model(folder, device="cpu", engine="fast")
    return lambda: replace(
        engine, model=convert(source, META, precision), device=META, precision=precision
    )


@pytest.mark.parametrize(
    ("variant", "precision"),
    [
        ("relu-tied", "fp32"),
        ("gated-untied", "bf16"),
        ("llama-biased", "fp32"),
        ("qwen3", "bf16"),
    ],
)
def test_an_engine_asks_nothing_that_mps_lacks(tmp_path, variant, precision):
    build = off_the_cpu(tmp_path, variant, precision)
    with AsIfMps() as device:
        engine = build()
        settings = FAST | {"steps": 1, "dropout": True}
        prompt = train(colour_rows(12), model=engine, settings=settings).prompt
        evaluate(choice_rows(2), model=engine)
        tensor = prompt.tensor.to(META).requires_grad_()
        queries = [Query(tensor, (5,) * length) for length in (40, 43)]
        engine.decoder_activations(queries)
        for beams in (1, 2):
            generated(engine, queries, Decoding(3, beams, no_repeat_ngram=1))
    assert device.faults == {}
    # The backward pass, Adam, both searches and the ban on repeats were all reached.
    assert {"_softmax_backward_data", "addcdiv_", "max.dim", "topk", "index_put_"} <= device.seen


@pytest.mark.parametrize(
    ("work", "fault"),
    [
        (lambda x: torch.linalg.eig(x), "no kernel"),
        (lambda x: x.double(), "64-bit floats"),
        (lambda _: torch.ones(1).to(META, non_blocking=True), "a copy that may outlast its source"),
    ],
)
def test_the_stand_in_notices(work, fault):
    with AsIfMps() as device:
        work(torch.ones(32, 32, device=META))
    assert device.faults.keys() == {fault}


def test_int8_is_refused():
    with pytest.raises(InputError, match="int8 runs on x86 CPUs"):
        check_precision("int8", torch.device("mps"))
