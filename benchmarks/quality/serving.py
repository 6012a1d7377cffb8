"""How often an exported model gives `eval`'s answers in three servers, and what 8 bits cost.

    python -m benchmarks.quality.serving --llama-bin FOLDER

The prompts train only briefly, and the rows are short: this measures agreement, and not quality.
A server's client knows only the exported folder. Finished work is kept, so a run can be resumed.
llama-server also needs llama.cpp's converter: see benchmarks/llama_server.py. A run of only some
servers or weights leaves the stored figures of the others as they are.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
import transformers

import promptgraft
from benchmarks.llama_server import (
    NO_CONVERTER,
    SLOTS,
    convert_to_gguf,
    llama_source,
    running_server,
)
from benchmarks.quality.tasks import SCORING, SMOLLM, public_task
from benchmarks.runs import Result, cpu_model, remembered
from benchmarks.tables import markdown
from promptgraft.data.splits import sample
from promptgraft.evaluation.intervals import paired_differences
from promptgraft.evaluation.scoring import Scorer
from promptgraft.text.tokens import Tokens

MODELS = {"t5-small": ("google-t5/t5-small", "t5"), "smollm2-135m": (SMOLLM, "chat")}
_ROWS = {"train": 40, "valid": 4}
_LONGEST_CONTEXT = 300  # Characters.
_SETTINGS = {"steps": 10, "batch_size": 4, "few_rows": None, "max_answer_tokens": 16}
_SETTINGS["keep_start"] = False  # As in the stored figures.
_WEIGHTS = ("float32", "int8", "Q8_0")  # The last two are CTranslate2's 8 bits, and llama.cpp's.
_SERVERS = ("transformers", "ctranslate2", "llama-server")
_BATCH = 20
_WORK = Path("runs/benchmarks/serving")
_RESULTS = Path(__file__).parent / "results/serving"


class Client:
    """Of a folder with one prompt. Each server returns the tokens that it writes for each text."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (self.prompt,) = json.loads((folder / "prompts.json").read_text()).values()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
        self.seq2seq = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
        self.length = self.prompt["decoding"]["max_new_tokens"]

    def text(self, question: str, context: str) -> str:
        filled = self.prompt["template"].format(question=question, context=context)
        return self.prompt["prefix"] + filled

    def answer(self, tokens: Tokens) -> str:
        text = self.tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return (text.partition("\n")[0] if self.prompt["stop"] else text).strip()

    def by_transformers(self, texts: Sequence[str]) -> list[Tokens]:
        kind = "AutoModelForSeq2SeqLM" if self.seq2seq else "AutoModelForCausalLM"
        model, written = getattr(transformers, kind).from_pretrained(self.folder), []
        for first in range(0, len(texts), _BATCH):
            inputs = self.tokenizer(
                texts[first : first + _BATCH], padding=True, return_tensors="pt"
            )
            tokens = model.generate(**inputs, **self.prompt["decoding"])
            written += tokens[:, 0 if self.seq2seq else inputs.input_ids.shape[1] :].tolist()
        return written

    def by_ctranslate2(self, weights: str, texts: Sequence[str]) -> list[Tokens]:
        import ctranslate2

        inputs = [self.tokenizer.convert_ids_to_tokens(self.tokenizer.encode(t)) for t in texts]
        greedy = {"beam_size": 1, "max_batch_size": _BATCH}
        with tempfile.TemporaryDirectory() as out:
            converter = ctranslate2.converters.TransformersConverter(str(self.folder))
            converter.convert(out, quantization=weights, force=True)
            kind = ctranslate2.Translator if self.seq2seq else ctranslate2.Generator
            model = kind(out, compute_type=weights, intra_threads=torch.get_num_threads())
        if self.seq2seq:
            found = model.translate_batch(
                inputs, max_decoding_length=self.length, min_decoding_length=0, **greedy
            )
            return [self.tokenizer.convert_tokens_to_ids(one.hypotheses[0]) for one in found]
        # It reads a batch at once only as far as its shortest input, and counts the rest as
        # output. So each batch holds inputs of one length.
        written = {}
        for length in {*map(len, inputs)}:
            indices = [index for index, tokens in enumerate(inputs) if len(tokens) == length]
            found = model.generate_batch(
                [inputs[index] for index in indices],
                max_length=self.length,
                include_prompt_in_result=False,
                **greedy,
            )
            written |= {
                index: one.sequences_ids[0] for index, one in zip(indices, found, strict=True)
            }
        return [written[index] for index in range(len(texts))]

    def by_llama_server(self, programs: Path, weights: str, texts: Sequence[str]) -> list[Tokens]:
        """It is sent text, so its own tokenizer must find the new tokens."""
        request = {"temperature": 0, "n_predict": self.length, "stop": self.prompt["stop"]}
        with tempfile.TemporaryDirectory() as out:
            served, whole = Path(out, "model.gguf"), Path(out, "whole.gguf")
            convert_to_gguf(self.folder, served if weights == "float32" else whole)
            if weights != "float32":
                command = [programs / "llama-quantize", whole, served, weights, "1"]
                subprocess.run(command, check=True, capture_output=True)
            with (
                running_server(str(programs / "llama-server"), Path(out)) as ask,
                ThreadPoolExecutor(SLOTS) as pool,
            ):
                bodies = [request | {"prompt": text, "return_tokens": True} for text in texts]
                return [reply["tokens"] for reply in pool.map(partial(ask, "completion"), bodies)]

    def servers(self, llama: Path | None) -> Iterator[tuple[str, str, Callable[..., list[Tokens]]]]:
        yield "transformers", "float32", self.by_transformers
        for weights in ("float32", "int8"):
            yield "ctranslate2", weights, partial(self.by_ctranslate2, weights)
        for weights in ("float32", "Q8_0") if llama and not self.seq2seq else ():
            yield "llama-server", weights, partial(self.by_llama_server, llama, weights)


@cache
def _task(data: Path, layout: str, test_rows: int) -> promptgraft.Task:
    task = public_task(data, "squad")
    splits = {
        split: sample([r for r in task.splits[split] if len(r.context) < _LONGEST_CONTEXT], n, 0)
        for split, n in (_ROWS | {"test": test_rows}).items()
    }
    return replace(task, splits=splits, template=layout)


def measure(name: str, options: argparse.Namespace) -> Iterator[Result]:
    model, layout = MODELS[name]
    task = _task(options.data, layout, options.rows)
    what = [model, _ROWS | {"test": options.rows}, _LONGEST_CONTEXT, _SETTINGS]
    file, folder, rows = _WORK / f"{name}.safetensors", _WORK / name, task.splits["test"]
    quiet = {"baselines": False, "progress": False}
    if not file.exists():
        promptgraft.train(task, file, model=cpu_model(model), settings=_SETTINGS, **quiet)
    if not (folder / "config.json").exists():
        promptgraft.convert(file, folder, to="model", model=cpu_model(model), overwrite=True)

    def by_eval() -> Result:
        (result,) = promptgraft.evaluate(task, file, model=cpu_model(model), **quiet).results
        return {"answers": [one.prediction for one in result.predictions]}

    expected, client = remembered("serving-eval", what, by_eval)["answers"], Client(folder)
    texts = [client.text(row.question, row.context) for row in rows]

    def scores(answers: Sequence[str]) -> np.ndarray:
        pairs = zip(answers, rows, strict=True)
        return np.array([Scorer(SCORING)(answer, row.answers) for answer, row in pairs]).T

    for server, weights, run in client.servers(options.llama_bin):
        if server not in options.servers or weights not in options.weights:
            continue
        written = remembered(
            f"serving-{server}", [*what, weights], lambda run=run: {"tokens": run(texts)}
        )["tokens"]
        answers, first = [*map(client.answer, written)], client.prompt["token_ids"]["first"]
        differing = [r.id for r, a, b in zip(rows, answers, expected, strict=True) if a != b]
        (em, f1), (eval_em, eval_f1) = scores(answers), scores(expected)
        yield {
            "server": server,
            "weights": weights,
            "rows": len(rows),
            "same_as_eval": len(rows) - len(differing),
            "em": round(100 * fmean(em), 2),
            "f1": round(100 * fmean(f1), 2),
            "eval_em": round(100 * fmean(eval_em), 2),
            "eval_f1": round(100 * fmean(eval_f1), 2),
            "f1_change_interval": [
                round(end, 2) for end in paired_differences([(f1 - eval_f1)[None]])[0].interval()
            ],
            "new_tokens_written": sum(token >= first for tokens in written for token in tokens),
            "differing_rows": differing if weights == "float32" else None,
        }


def _store(file: Path, setup: Result, rows: Sequence[Result]) -> None:
    earlier = json.loads(file.read_text()) if file.exists() else {"setup": {}, "servers": []}
    latest = {(row["server"], row["weights"]): row for row in (*earlier["servers"], *rows)}
    record = {"setup": earlier["setup"] | setup, "servers": [*latest.values()]}
    file.write_text(json.dumps(record, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.quality.serving", description=__doc__
    )
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=[*MODELS])
    parser.add_argument("--weights", nargs="+", choices=_WEIGHTS, default=_WEIGHTS)
    parser.add_argument("--servers", nargs="+", choices=_SERVERS, default=_SERVERS)
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--llama-bin", type=Path, help="holds llama-server and llama-quantize")
    options = parser.parse_args()
    if options.llama_bin and not llama_source():
        parser.error(NO_CONVERTER)
    packages = ["torch", "transformers", *["ctranslate2"] * ("ctranslate2" in options.servers)]
    setup = {package: version(package) for package in packages}
    setup["device"] = torch.cpu.get_capabilities()["cpu_name"]
    if options.llama_bin:
        command = [options.llama_bin / "llama-server", "--version"]
        said = subprocess.run(command, check=True, capture_output=True, text=True).stderr
        setup["llama.cpp"] = said.partition("version: ")[2].splitlines()[0]
    _RESULTS.mkdir(parents=True, exist_ok=True)
    for name in options.models:
        if not (rows := [*measure(name, options)]):
            continue
        _store(_RESULTS / f"{name}.json", setup | {"model": MODELS[name][0]} | _SETTINGS, rows)
        print(f"\n## {name}\n\n{markdown([*rows[0]], [[*row.values()] for row in rows])}")


if __name__ == "__main__":
    main()
