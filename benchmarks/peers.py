"""PEFT and CTranslate2, set up to do the same work as the engine."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSeq2SeqLM

from benchmarks.workloads import RECIPE, Workload
from promptgraft.data.encoding import Encoded
from promptgraft.data.tokens import Tokens

Step = Callable[[Sequence[Encoded]], float]


def peft_step(workload: Workload, prompt: torch.Tensor) -> Step:
    """One update on a batch padded to its longest row, with dropout off."""
    import peft

    dtype = torch.bfloat16 if workload.precisions[0] == "bf16" else torch.float32
    base = AutoModelForSeq2SeqLM.from_pretrained(workload.model, dtype=dtype)
    config = peft.PromptTuningConfig(
        task_type="SEQ_2_SEQ_LM", num_virtual_tokens=len(prompt), num_transformer_submodules=1
    )
    model = peft.get_peft_model(base, config).to(workload.device).eval()
    weight = model.prompt_encoder["default"].embedding.weight
    weight.data.copy_(prompt)
    optimizer = torch.optim.AdamW([weight], lr=RECIPE.training.learning_rate)

    def step(batch: Sequence[Encoded]) -> float:
        inputs = pad_sequence([torch.tensor(row.input) for row in batch], True).to(workload.device)
        labels = pad_sequence([torch.tensor(row.target) for row in batch], True, -100).to(
            workload.device
        )
        optimizer.zero_grad()
        loss = model(
            input_ids=inputs, attention_mask=(inputs != 0).long(), labels=labels, use_cache=False
        ).loss
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


def export_ctranslate2(model: str, prompt_rows: torch.Tensor, folder: Path) -> None:
    """It takes tokens and not embeddings, so the prompt's rows join the encoder's table.

    Tokens are named by their ids, and row i of the prompts by `pI`.
    """
    from ctranslate2.converters import TransformersConverter

    spec = TransformersConverter(model)._load()
    embeddings = spec.encoder.embeddings[0]
    table = embeddings.weight.detach()
    embeddings.weight = torch.cat([table, prompt_rows])
    names = ["<pad>", "</s>", "<unk>", *map(str, range(3, len(table)))]
    spec._vocabularies["source"] = [[*names, *(f"p{row}" for row in range(len(prompt_rows)))]]
    spec._vocabularies["target"] = [names]
    spec.validate()
    spec.optimize()
    spec.save(str(folder))


def ctranslate2_generate(
    folder: Path, precision: str
) -> Callable[[range, Sequence[Encoded]], list[Tokens]]:
    import ctranslate2

    translator = ctranslate2.Translator(
        str(folder),
        compute_type={"fp32": "float32", "int8": "int8"}[precision],
        intra_threads=torch.get_num_threads(),
    )
    special = ["<pad>", "</s>", "<unk>"]

    def generate(prompt_rows: range, rows: Sequence[Encoded]) -> list[Tokens]:
        prompt = [f"p{row}" for row in prompt_rows]
        results = translator.translate_batch(
            [prompt + [special[t] if t < 3 else str(t) for t in row.input] for row in rows],
            beam_size=RECIPE.decoding.beams,
            length_penalty=RECIPE.decoding.length_penalty,
            no_repeat_ngram_size=RECIPE.decoding.no_repeat_ngram,
            max_decoding_length=19,
            min_decoding_length=0,
        )
        return [
            tuple(special.index(t) if t in special else int(t) for t in result.hypotheses[0])
            for result in results
        ]

    return generate
