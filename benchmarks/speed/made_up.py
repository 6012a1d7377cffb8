"""Models and rows of the real ones' shapes, for a machine with no network and no data."""

import json
import random
import string
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer

from benchmarks.speed.workloads import Workload

_T5_BASE = {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12}
_SMOLLM2 = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
_WORDS = ["".join(letters) for letters in product("bdgkmpt", "aeiou", "lnrs", "aeiou")]
_LABELS = ["question:", "context:", "choice:", "Question:", "Context:", "Choices:", "Answer:"]
_ROWS = {"train": 2000, "validation": 100, "test": 1000}


def with_random_weights(
    workload: Workload, folder: Path, shape: Mapping[str, int] | None = None
) -> Workload:
    """Every made-up word is one token. Such a model never ends an answer early, and half of a
    T5's neurons fire, so its figures are not those of trained weights."""
    torch.manual_seed(0)
    if workload.decoder_only:
        _save_llama(folder, _SMOLLM2 | dict(shape or {}))
    else:
        _save_t5(folder, shape or _T5_BASE)
    _save_tasks(folder / "data")
    return replace(workload, model=str(folder), data=folder / "data", prompts=None)


def _save_t5(folder: Path, shape: Mapping[str, int]) -> None:
    pieces = ["▁", *string.printable.strip(), *(f"▁{word}" for word in _WORDS + _LABELS)]
    special = [(token, 0.0) for token in ("<pad>", "</s>", "<unk>", "<extra_id_0>")]
    vocabulary = [*special, *((piece, -1.0) for piece in pieces)]
    transformers.T5Tokenizer(vocab=vocabulary, extra_ids=1).save_pretrained(folder)
    config = transformers.T5Config(decoder_start_token_id=0, **shape)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)


def _save_llama(folder: Path, shape: Mapping[str, int]) -> None:
    words = ByteLevelBPETokenizer()
    texts = [" " + " ".join(_WORDS), *_LABELS]
    words.train_from_iterator(texts, min_frequency=1, special_tokens=["</s>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words._tokenizer, eos_token="</s>"
    )
    tokenizer.save_pretrained(folder)
    config = transformers.LlamaConfig(eos_token_id=tokenizer.eos_token_id, **shape)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)


def _save_tasks(folder: Path) -> None:
    draw = random.Random(0)

    def text(fewest: int, most: int) -> str:
        return " ".join(draw.choices(_WORDS, k=draw.randint(fewest, most)))

    def squad() -> list[dict[str, object]]:
        context = text(60, 260)
        answers = [" ".join(context.split()[start : start + 4]) for start in range(0, 50, 10)]
        return [{"context": context, "question": text(8, 16), "answer": a} for a in answers]

    def wq() -> list[dict[str, object]]:
        return [{"question": text(6, 12), "answer": text(1, 6)}]

    for task in (squad, wq):
        (folder / task.__name__).mkdir(parents=True)
        for split, count in _ROWS.items():
            rows: list[dict[str, object]] = []
            while len(rows) < count:
                rows += task()
            (folder / task.__name__ / f"{split}.json").write_text(json.dumps(rows))
