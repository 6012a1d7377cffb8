"""Save a model in which prompts' vectors are tokens that it reads and never writes."""

import copy
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from promptgraft.backbones.fitness import model_class
from promptgraft.backbones.loading import load_original, quietly
from promptgraft.backbones.plain import prompted, stand_in_token
from promptgraft.backbones.protocol import Query
from promptgraft.errors import InputError
from promptgraft.export.model_folder import CONFIG, GENERATION
from promptgraft.export.tokenizer_files import write_for_older_readers
from promptgraft.prompts.provenance import ModelIdentity
from promptgraft.text.tokens import Tokens

TOKEN_START = "<|soft:"

_PROBE = [5, 6, 7, 8]
_ONE_FILE = 2**62
# All else in a model's generation settings can change an answer, and servers apply it unasked.
_KEPT_SETTINGS = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id")
# Model types for which vLLM refuses an untied config, and llama.cpp drops the output layer.
_TIED_BY_SERVERS = ("gemma", "gemma2")


class Graft:
    """Works on its own copy of the model, so a backbone that is in use stays as it is."""

    def __init__(self, identity: ModelIdentity) -> None:
        self._identity, self._name = identity, identity.name
        self._model, self._tokenizer, self._stored = load_original(identity)
        self.rows = len(self._model.get_input_embeddings().weight)
        self.first_id = max(self.rows, len(self._tokenizer))
        config = self._model.config
        self.is_tied_by_servers = (
            config.model_type in _TIED_BY_SERVERS and config.tie_word_embeddings
        )

    def save_tokenizer(self, names: Sequence[str], folder: Path) -> Callable[[str, bool], Tokens]:
        """Returns how the saved one encodes a text, with or without its special tokens."""
        tokenizer = self._tokenizer
        # A model often has more rows than tokens. Those get names too, or the new tokens would
        # take their ids, and their logits would change.
        spare = [f"{TOKEN_START}spare{row}|>" for row in range(len(tokenizer), self.first_id)]
        new = [transformers.AddedToken(n, special=True, normalized=False) for n in (*spare, *names)]
        if tokenizer.get_vocab().keys() & {*names}:
            raise InputError(f"{self._name} already has a prompt of that name. Rename the file.")
        tokenizer.add_tokens(new, special_tokens=True)
        tokenizer.save_pretrained(folder)
        write_for_older_readers(self._identity, tokenizer.get_added_vocab(), folder)
        with quietly():
            saved = transformers.AutoTokenizer.from_pretrained(folder, config=self._model.config)
        return lambda text, adds: tuple(saved.encode(text, add_special_tokens=adds, verbose=False))

    @torch.no_grad()
    def save_model(self, vectors: torch.Tensor, folder: Path) -> None:
        """`vectors` is [tokens, width]. The saved model is loaded again, and must act as this one
        does when it is given them directly. This ends the graft's use."""
        model, size = self._model, self.first_id + len(vectors)
        del self._model
        probe = torch.tensor([*_PROBE, *range(self.first_id, size)[-len(_PROBE) :]])
        expected = _prompted_logits(model, vectors[-len(_PROBE) :])
        with quietly():
            _grow(model, size)
            _set_vectors(model.get_input_embeddings(), self.first_id, vectors)
            _untie(model)
            self._write(model, range(self.first_id, size), folder)
            auto = model_class(self._name, model.config)
            del model
            saved, loading = auto.from_pretrained(folder, output_loading_info=True)
        found = None if loading["missing_keys"] else _logits(saved, input_ids=probe[None])
        if found is None or not _acts_alike(found, expected):
            raise InputError(
                f"{self._name} does not act the same once a prompt's vectors are among its tokens. "
                "Export with --to peft instead."
            )

    def _write(self, model: Any, new: range, folder: Path) -> None:
        kept = {key: getattr(model.generation_config, key, None) for key in _KEPT_SETTINGS}
        # Written apart: `save_pretrained` refuses settings that many models come with.
        model.generation_config = transformers.GenerationConfig()
        model.save_pretrained(folder, max_shard_size=_ONE_FILE)
        generation = transformers.GenerationConfig(**kept, suppress_tokens=[*new] or None)
        generation.to_json_file(folder / GENERATION)
        # `transformers` 5 renames these. A server that knows only the old names would fall back
        # on its defaults, with no error.
        rotary = {key: value for key, value in self._stored.items() if key.startswith("rope_")}
        config = rotary | json.loads((folder / CONFIG).read_bytes())
        if self.is_tied_by_servers:  # `transformers` still takes the output layer from the file.
            config["tie_word_embeddings"] = True
        (folder / CONFIG).write_text(json.dumps(config, indent=2, sort_keys=True))


def _grow(model: Any, size: int) -> None:
    """Each new row of the output layer is the mean of the old ones. So a new token's logit is the
    mean of the old logits, and is never the highest, in any server. A row of zeros would win
    wherever all logits are negative, as T5's often are."""
    head = model.get_output_embeddings().weight.clone()  # Resizing ties even Flan-T5's own head.
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    model.resize_token_embeddings(size, mean_resizing=False)
    grown = torch.cat([head, head.new_empty(size - len(head), head.shape[1])])
    model.get_output_embeddings().weight = torch.nn.Parameter(grown)
    for name, tensor in model.state_dict().items():  # Biases and embeddings have grown too.
        for axis, (old, new) in enumerate(zip(shapes[name], tensor.shape, strict=True)):
            if new > old:
                mean = tensor.narrow(axis, 0, old).mean(axis, keepdim=True)
                tensor.narrow(axis, old, new - old).copy_(mean)
    # In a further table of tokens, such as Gemma 4's, a prompt's vectors had their stand-in's row.
    for name, table in model.named_modules():
        if isinstance(table, torch.nn.Embedding) and not model.config.is_encoder_decoder:
            old = shapes[f"{name}.weight"][0]
            if old < len(table.weight) and table is not model.get_input_embeddings():
                table.weight[old:] = table.weight[stand_in_token(model)]


def _set_vectors(embeddings: Any, first: int, vectors: torch.Tensor) -> None:
    """Some models scale a row as they read it, and a prompt holds vectors after that scaling."""
    embeddings.weight[first:] = 1
    embeddings.weight[first:] = vectors / embeddings(torch.arange(first, first + len(vectors)))


def _untie(model: Any) -> None:
    config = model.config
    # The original T5 scales its output only while it is tied. Its own head now holds that factor.
    if getattr(config, "scale_decoder_outputs", False):
        model.get_output_embeddings().weight.mul_(config.d_model**-0.5)
        config.scale_decoder_outputs = False
    config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
    if type(config).from_dict(config.to_dict()).tie_word_embeddings:
        return  # T5's encoder and decoder share their table, whatever its file says.
    seen = set()  # Those of BART no longer do, so each needs its copy.
    for name, module in [*model.named_modules(remove_duplicate=False)]:
        if isinstance(module, torch.nn.Embedding):
            if module.weight.data_ptr() in seen:
                model.set_submodule(name, copy.deepcopy(module))
            seen.add(module.weight.data_ptr())


def _prompted_logits(model: Any, vectors: torch.Tensor) -> torch.Tensor:
    """Of the probe and then the vectors, given as the model's backbone gives them."""
    if model.config.is_encoder_decoder:
        text = model.get_input_embeddings()(torch.tensor(_PROBE))
        return _logits(model, inputs_embeds=torch.cat([text, vectors])[None])
    with prompted(model, [Query(vectors, tuple(_PROBE), len(_PROBE))]) as inputs:
        return _logits(model, **inputs)


def _logits(model: Any, **inputs: torch.Tensor) -> torch.Tensor:
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = torch.tensor([_PROBE])
    logits: torch.Tensor = model(**inputs, use_cache=False).logits[0]
    return logits


def _acts_alike(found: torch.Tensor, expected: torch.Tensor) -> bool:
    """Of [positions, vocabulary], where `found` also has the new tokens."""
    old = expected.shape[1]
    same = torch.allclose(found[:, :old], expected, atol=1e-3, rtol=1e-3)
    return same and bool((found[:, old:] < expected.amax(1, keepdim=True)).all())
