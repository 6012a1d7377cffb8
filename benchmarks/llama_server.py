"""llama.cpp's server, set up to do the same work as the engine."""

import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import cached_file

from promptgraft.text.tokens import Tokens

# From groups of inputs that begin alike, to each input's answer.
Complete = Callable[[Sequence[Sequence[Tokens]]], list[str]]

SLOTS = 16
_SLOT_TOKENS = 768
_START_SECONDS = 120
_FLAGS = "--cache-type-k f32 --cache-type-v f32 --flash-attn off --no-kv-unified"


def write_gguf(model: str, file: Path) -> None:
    """In float32, for a Llama with plain rotary positions and SmolLM's tokenizer."""
    import gguf

    source = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    tokenizer, config = AutoTokenizer.from_pretrained(model), source.config
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    kinds, special = gguf.TokenType, tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [kinds.CONTROL if token in special else kinds.NORMAL for token in range(len(tokens))]
    )
    # As llama.cpp's converter does: the merges, and which tokens start and end a text.
    folder = Path(cached_file(model, "config.json")).parent
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in source.requires_grad_(False).named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # It turns neighbouring rows.
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(program: str, model: str, prefix: Tokens, new_tokens: int) -> Iterator[Complete]:
    """Every slot holds `prefix` before the first input comes. A group's inputs go to one slot in
    turn, so that its cache serves their shared context too."""
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(model, Path(folder, "model.gguf"))
        with running_server(program, Path(folder)) as ask, ThreadPoolExecutor(SLOTS) as pool:
            free: SimpleQueue[int] = SimpleQueue()

            def in_slot(slot: int, tokens: Tokens, count: int) -> str:
                request = {"prompt": prefix + tokens, "id_slot": slot, "cache_prompt": True}
                greedy = {"samplers": ["top_k"], "top_k": 1, "stop": ["\n"], "n_predict": count}
                return ask("completion", request | greedy)["content"].strip()

            def in_turn(group: Sequence[Tokens]) -> list[str]:
                slot = free.get()
                try:
                    return [in_slot(slot, tokens, new_tokens) for tokens in group]
                finally:
                    free.put(slot)

            for slot in range(SLOTS):
                in_slot(slot, (), 1)
                free.put(slot)
            yield lambda groups: [text for texts in pool.map(in_turn, groups) for text in texts]


@contextmanager
def running_server(program: str, folder: Path) -> Iterator[Callable[..., Any]]:
    """Serves `model.gguf` in the folder. Yields a call from a path and a body to the reply."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        with direct.open(f"http://127.0.0.1:{port}/{path}", data, timeout=600) as reply:
            return json.load(reply)

    command = [program, "--model", folder / "model.gguf", "--host", "127.0.0.1", "--port", port]
    command += ["--parallel", SLOTS, "--ctx-size", SLOTS * _SLOT_TOKENS, *_FLAGS.split()]
    command += ["--threads", torch.get_num_threads(), "--offline"]
    log = folder / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(list(map(str, command)), stdout=output, stderr=output) as process,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(OSError):  # It refuses until the model is loaded.
                    ask("health")
                    break
                time.sleep(0.2)
            else:
                raise RuntimeError(f"{program} did not start:\n{log.read_text()[-2000:]}")
            yield ask
        finally:
            process.kill()
