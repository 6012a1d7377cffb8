"""llama.cpp's own converter and server take an export, by the manual's code.

The models are tiny and random. The converter knows a tokenizer by how it splits a text, so
they have the real vocabularies: SmolLM2's from the hub, and the others from llama.cpp's source.
"""

import io
import json
import re
import shutil
import struct

import pytest
import sentencepiece
import torch
import transformers
from test_exporting_page import LLAMA, SETUP
from test_serving import trained
from tiny import colour_rows
from tokenizers import Regex, Tokenizer, decoders, pre_tokenizers, processors
from tokenizers.models import BPE
from transformers.convert_slow_tokenizer import TikTokenConverter

from benchmarks.llama_server import NO_CONVERTER, convert_to_gguf, llama_source, running_server
from promptgraft import Prompt, ask, convert, load_model

SHAPE = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 1024}
LLAMA_3_ROPE = {"rope_type": "llama3", "rope_theta": 5e5, "original_max_position_embeddings": 64}
LLAMA_3_ROPE |= {"factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def vocabulary(name):
    """The ids of the tokens, and the merges, in one of llama.cpp's vocabulary files."""
    content = (llama_source() / f"models/ggml-vocab-{name}.gguf").read_bytes()

    def texts(key):
        file = io.BytesIO(content[content.index(key) + len(key) :])
        _, _, count = struct.unpack("<IIQ", file.read(16))  # An array, of strings, of this length.
        return [file.read(int.from_bytes(file.read(8), "little")).decode() for _ in range(count)]

    merges = [tuple(merge.split(" ")) for merge in texts(b"tokenizer.ggml.merges")]
    return {token: n for n, token in enumerate(texts(b"tokenizer.ggml.tokens"))}, merges


def smollm2(folder):
    return transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def qwen3(folder):
    ids, merges = vocabulary("qwen2")
    ids = {token: n for token, n in ids.items() if not token.startswith("[PAD")}
    return transformers.Qwen2Tokenizer(ids, merges, extra_special_tokens=["<|im_start|>"])


def llama3(folder):
    ids, merges = vocabulary("llama-bpe")
    pieces, start = Tokenizer(BPE(ids, merges, ignore_merges=True)), "<|begin_of_text|>"
    words = pre_tokenizers.Split(Regex(TikTokenConverter().pattern), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    pieces.decoder = decoders.ByteLevel()
    pieces.post_processor = processors.TemplateProcessing(
        f"{start} $A", special_tokens=[(start, ids[start])]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces, bos_token=start, eos_token="<|eot_id|>"
    )


def gemma(folder):
    """As on the hub, the folder has a SentencePiece model that `transformers` does not read."""
    texts = [f"Context: {row['context']} Question: {row['question']}" for row in colour_rows(48)]
    marks = {"pad": 0, "eos": 1, "bos": 2, "unk": 3}
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=file,
            model_type="bpe",
            vocab_size=350,
            byte_fallback=True,
            minloglevel=2,
            **{f"{mark}_id": n for mark, n in marks.items()},
            **{f"{mark}_piece": f"<{mark}>" for mark in marks},
        )
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
    ids = {pieces.id_to_piece(n): n for n in range(pieces.vocab_size())}
    merges = [(t[:n], t[n:]) for t in ids for n in range(1, len(t)) if {t[:n], t[n:]} <= ids.keys()]
    return transformers.GemmaTokenizer(ids, merges, add_bos_token=True)


GEMMA = {"query_pre_attn_scalar": 8, "sliding_window": 512}
# Each one's tokenizer, model type and further settings.
MODELS = {
    "smollm2": (smollm2, "llama", {}),
    "qwen3": (qwen3, "qwen3", {}),
    "llama3.2": (llama3, "llama", {"rope_parameters": LLAMA_3_ROPE}),
    "gemma2": (gemma, "gemma2", GEMMA),
    "gemma3": (gemma, "gemma3_text", GEMMA | {"num_hidden_layers": 6}),  # The sixth is global.
}


def save_model(name, folder):
    make_tokenizer, kind, settings = MODELS[name]
    folder.mkdir()
    tokenizer = make_tokenizer(folder)
    tokenizer.save_pretrained(folder)
    ids = {f"{m}_token_id": getattr(tokenizer, f"{m}_token_id") for m in ("bos", "eos", "pad")}
    own = {"vocab_size": len(tokenizer) + 3, "tie_word_embeddings": True, "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(kind, **SHAPE | settings | own | ids)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    # It writes only letters. llama-server refuses to reply with bytes that are no text.
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    is_word = [bool(re.fullmatch("[Ġ▁]?[a-z]+", token)) for token in tokens] + [False] * 3
    model.lm_head.weight.data[~torch.tensor(is_word)] /= 20
    model.generation_config.repetition_penalty = 5.0  # The converter would hand it to the server.
    model.save_pretrained(folder)
    return folder


def test_gemma_keeps_its_sentencepiece_model(tmp_path):
    base = save_model("gemma2", tmp_path / "base")
    out = convert(Prompt("qa", torch.ones(2, 32)), tmp_path / "out", to="model", model=base)
    assert (out / "tokenizer.model").read_bytes() == (base / "tokenizer.model").read_bytes()
    first = json.loads((out / "prompts.json").read_text())["qa"]["token_ids"]["first"]
    assert json.loads((out / "added_tokens.json").read_text())["<|soft:qa:1|>"] == first + 1


@pytest.mark.skipif(not llama_source(), reason=NO_CONVERTER)
@pytest.mark.parametrize("name", MODELS)
def test_an_export_converts_and_gives_the_answer_of_ask(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = load_model(save_model(name, tmp_path / "base"), device="cpu")
    prompt = trained(colour_rows(12), model, "qa", max_answer_tokens=6)
    convert_to_gguf(convert(prompt, "qa-model", to="model", model=model), tmp_path / "model.gguf")
    if not shutil.which("llama-server"):
        pytest.skip("it converts, but llama-server is not on the PATH")
    exec(SETUP, names := {})
    exec(LLAMA.partition("print(")[0], names)  # Its request goes to this test's own server.
    with running_server("llama-server", tmp_path) as send:
        found = send("tokenize", {"content": names["prompt"]["prefix"], "add_special": False})
        reply = send("completion", names["body"] | {"return_tokens": True})
    first, count = names["prompt"]["token_ids"].values()
    assert [token for token in found["tokens"] if token >= first] == [*range(first, first + count)]
    text = names["tokenizer"].decode(reply["tokens"], skip_special_tokens=True)
    assert text.partition("\n")[0].strip() == ask(**names["row"], prompt=prompt, model=model) != ""
