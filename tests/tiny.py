"""Tiny random models and made-up rows. None of it needs a download."""

import copy
import itertools
import json
import random
import string

import torch
from tokenizers import ByteLevelBPETokenizer, processors
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSeq2SeqLM,
    PreTrainedTokenizerFast,
    T5Config,
    T5ForConditionalGeneration,
    T5Tokenizer,
)

NAMES = ["Anna", "Ben", "Clara", "David", "Emma", "Frank"]
THINGS = ["door", "gate", "roof", "wall", "car", "hat", "cup", "pen"]
COLOURS = ["red", "blue", "green", "black"]
FAST = {"steps": 4, "batch_size": 4, "prompt_length": 3, "max_answer_tokens": 4, "few_rows": "none"}


def save_tiny_model(folder, seed=0, **config):
    words = [*NAMES, *THINGS, *COLOURS, "True", "False", "question", "context", "choice", "answer"]
    words += ["What", "colour", "is", "the", "of", "has", "a", "Is"]
    characters = "▁" + string.ascii_letters + string.digits + ".,:?!'-"
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0)]
    vocabulary += [(f"▁{word}", -2.0) for word in words] + [(c, -5.0) for c in characters]
    vocabulary += [("<extra_id_0>", 0.0)]
    tokenizer = T5Tokenizer(vocab=vocabulary, extra_ids=1)
    tokenizer.save_pretrained(folder)
    shape = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 3}
    torch.manual_seed(seed)
    model = T5ForConditionalGeneration(
        T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, **shape | config)
    )
    with torch.no_grad():
        if config.get("tie_word_embeddings") is False:
            model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 4)
        for name, weight in model.named_parameters():
            if "layer_norm" in name:  # Left at 1, a norm that the engine forgot would not show.
                weight.uniform_(0.5, 1.5)
            if "relative_attention_bias" in name:
                weight.normal_()
        model.lm_head.weight[tokenizer.eos_token_id] *= 2  # So that answers end at all.
    model.config.tie_word_embeddings = config.get("tie_word_embeddings", True)
    model.save_pretrained(folder)
    return folder


_LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_LLAMA = {**_LAYERS, "intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
_BART = {"d_model": 32} | {
    f"{side}_{key}": n
    for side in ("encoder", "decoder")
    for key, n in {"layers": 2, "attention_heads": 4, "ffn_dim": 48}.items()
}
_EYES = {**_LAYERS, "intermediate_size": 48, "image_size": 8, "patch_size": 4}
_GEMMA = {**_LLAMA, "sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
# Each layer also looks its tokens up in a table of its own.
_PER_LAYER = {**_GEMMA, "vocab_size_per_layer_input": 330, "hidden_size_per_layer_input": 8}
# Each model type's shape, and what its tokenizer puts around a text.
OTHER_MODELS = {
    "gpt2": ({**_LAYERS, "n_inner": 48, "n_positions": 256}, "$A"),
    "llama": (_LLAMA, "<s> $A"),
    "gemma2": ({**_LLAMA, "final_logit_softcapping": 2.0}, "<s> $A"),  # It scales its embeddings.
    "bloom": (_LAYERS, "$A"),
    "rwkv": (_LAYERS, "$A"),  # It ignores the attention mask.
    "bart": ({**_BART, "scale_embedding": True, "init_std": 0.3}, "<s> $A </s>"),
    "mt5": ({"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 3}, "$A </s>"),
    "pegasus": ({**_BART, "scale_embedding": True}, "$A </s>"),  # Only for tokens, though.
    "gemma4_text": (_PER_LAYER, "<s> $A"),
    "gpt_oss": ({**_GEMMA, "num_local_experts": 4, "num_experts_per_tok": 2}, "$A"),
    # These read images too.
    "gemma3": ({"text_config": _GEMMA, "vision_config": _EYES}, "<s> $A"),
    "gemma4": ({"text_config": _PER_LAYER}, "<s> $A"),
    "mistral3": ({"text_config": _LLAMA, "vision_config": _EYES | {"head_dim": 8}}, "<s> $A"),
}


def save_other_model(folder, kind):
    shape, frame = OTHER_MODELS[kind]
    pieces = ByteLevelBPETokenizer()
    texts = [" ".join(map(str, row.values())) + " True False" for row in colour_rows(48)]
    pieces.train_from_iterator(
        texts, 330, show_progress=False, special_tokens=["<pad>", "</s>", "<s>"]
    )
    pieces.post_processor = processors.TemplateProcessing(
        frame, special_tokens=[("</s>", 1), ("<s>", 2)]
    )
    special = {"pad_token": "<pad>", "eos_token": "</s>", "bos_token": "<s>"}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, **special)
    tokenizer.save_pretrained(folder)
    ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2, "decoder_start_token_id": 0}
    own = {"vocab_size": len(tokenizer), "initializer_range": 0.3, **ids}
    if "text_config" in shape:
        own = {"text_config": shape["text_config"] | own, "initializer_range": 0.3}
        own |= {f"{medium}_token_id": 329 for medium in ("image", "video", "audio")}
    config = AutoConfig.for_model(kind, **copy.deepcopy(shape | own))
    torch.manual_seed(0)
    auto = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    auto = AutoModelForImageTextToText if "text_config" in shape else auto
    auto.from_config(config).save_pretrained(folder)
    return folder


def colour_rows(count, seed=0):
    generator = random.Random(seed)
    rows = []
    for name, thing in generator.sample(list(itertools.product(NAMES, THINGS)), count):
        colour = generator.choice(COLOURS)
        rows.append(
            {
                "question": f"What colour is the {thing} of {name}?",
                "context": f"{name} has a {colour} {thing}.",
                "answer": colour,
            }
        )
    return rows


def yes_no_rows(count):
    return [
        {**row, "question": "Is the colour red?", "answer": row["answer"] == "red"}
        for row in colour_rows(count, seed=1)
    ]


def choice_rows(count, always_last=False):
    rows = []
    for number, row in enumerate(colour_rows(count, seed=2)):
        choices = [colour for colour in COLOURS if colour != row["answer"]][:2]
        choices.insert(2 if always_last else number % 3, row["answer"])
        rows.append({**row, "choices": choices})
    return rows


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path
