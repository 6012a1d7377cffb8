"""PEFT and CTranslate2, set up to do the same work as the engine."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from benchmarks.kernels import use_engine_kernels
from benchmarks.speed.workloads import Workload
from promptgraft.backbones.protocol import Decoding
from promptgraft.text.encoding import Encoded
from promptgraft.text.tokens import Tokens

Step = Callable[[Sequence[Encoded]], float]

LEARNING_RATE = 0.005
_NO_LABEL = -100


def peft_step(workload: Workload, prompt: torch.Tensor, engine_kernels: bool = False) -> Step:
    """One update on a batch padded to its longest row, with dropout off."""
    import peft

    causal = workload.decoder_only
    dtype = torch.bfloat16 if workload.precisions[0] == "bf16" else torch.float32
    auto = AutoModelForCausalLM if causal else AutoModelForSeq2SeqLM
    base = auto.from_pretrained(workload.model, dtype=dtype)
    if engine_kernels:
        use_engine_kernels(base)
    config = peft.PromptTuningConfig(
        task_type="CAUSAL_LM" if causal else "SEQ_2_SEQ_LM",
        num_virtual_tokens=len(prompt),
        num_transformer_submodules=1,
    )
    model = peft.get_peft_model(base, config).to(workload.device).eval()
    weight = model.prompt_encoder["default"].embedding.weight
    weight.data.copy_(prompt)
    optimizer = torch.optim.AdamW([weight], lr=LEARNING_RATE)

    def padded(rows: Sequence[Tokens], value: int = 0) -> torch.Tensor:
        return pad_sequence(list(map(torch.tensor, rows)), True, value).to(workload.device)

    def step(batch: Sequence[Encoded]) -> float:
        inputs, labels = [row.input for row in batch], [row.target for row in batch]
        if causal:
            inputs = [row.input + row.target for row in batch]
            labels = [(_NO_LABEL,) * len(row.input) + row.target for row in batch]
        optimizer.zero_grad()
        loss = model(
            input_ids=padded(inputs),
            attention_mask=padded([(1,) * len(row) for row in inputs]),
            labels=padded(labels, _NO_LABEL),
            use_cache=False,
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
    folder: Path, precision: str, decoding: Decoding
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
            beam_size=decoding.beams,
            length_penalty=decoding.length_penalty,
            no_repeat_ngram_size=decoding.no_repeat_ngram,
            max_decoding_length=decoding.max_new_tokens,
            min_decoding_length=0,
        )
        return [
            tuple(special.index(t) if t in special else int(t) for t in result.hypotheses[0])
            for result in results
        ]

    return generate
