"""Fetch a model by hub id or folder, and identify it by its content."""

import copy
import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import constants
from huggingface_hub.errors import GatedRepoError
from transformers.utils import logging as transformers_logging
from transformers.utils.hub import cached_file

from promptgraft.backbones.fitness import check_fit, model_class, refusal
from promptgraft.backbones.hardware import check_precision, choose_device
from promptgraft.backbones.llama import weights as llama_weights
from promptgraft.backbones.llama.engine import LlamaEngine
from promptgraft.backbones.plain import CausalBackbone, ReferenceBackbone
from promptgraft.backbones.protocol import Backbone
from promptgraft.backbones.t5 import weights as t5_weights
from promptgraft.backbones.t5.engine import T5Engine
from promptgraft.backbones.tokenizer import CausalText, EncoderText
from promptgraft.errors import InputError, first_line, suggest
from promptgraft.inputs import check_readable
from promptgraft.progress import announce
from promptgraft.prompts.foreign import ADAPTER_CONFIG
from promptgraft.prompts.prompt import tensor_digest
from promptgraft.prompts.provenance import ModelIdentity
from promptgraft.text.tokens import Tokens

DEFAULT_MODEL = "google-t5/t5-base"
ENGINES = ("auto", "fast", "transformers")

_T5_FAMILY = ("t5", "mt5")

# `transformers` takes these for tied whatever their files say, and so never misses their head.
_ALWAYS_TIED = ("t5", "mt5", "umt5")
_HEAD = "lm_head.weight"
_EMBEDDINGS = {"shared.weight", "encoder.embed_tokens.weight"}  # Either will do.


class FetchError(InputError):
    """The files could not be had, which says nothing against another revision."""


def split_revision(model: str) -> tuple[str, str | None]:
    """A hub id never holds an @, and a folder's name may."""
    name, at, revision = model.partition("@")
    if not at or Path(model).is_dir():
        return model, None
    if not name or not revision or Path(name).is_dir():
        raise InputError(
            f"There is no folder {model}, and only a model on the hub has revisions. Give a "
            "folder, or NAME@REVISION with a commit, a branch or a tag."
        )
    return name, revision


def load_tokenizer(name: str) -> EncoderText:
    """Needs no weights, so it is quick even for a large model."""
    config, tokenizer = _load_config(name), _transformers_tokenizer(name)
    # Given a folder without tokenizer files, transformers builds a vocabulary of no words.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise InputError(f"{name} has no tokenizer files. Save the model's tokenizer there too.")
    if not tokenizer.is_fast or tokenizer.eos_token_id is None:
        raise refusal(name, config, "its tokenizer has no end token, or gives no offsets")
    hub_id = None if Path(name).is_dir() else split_revision(name)[0]
    if config.is_encoder_decoder:
        return EncoderText(tokenizer, config, hub_id)
    if not tokenizer.chat_template and config.get_text_config() is not config:
        # A model that also reads images may keep its template with its image processor.
        tokenizer.chat_template = _stored(name, "chat_template.json").get("chat_template")
    return CausalText(tokenizer, config, hub_id, _end_tokens(name, config, tokenizer))


def _end_tokens(name: str, config: Any, tokenizer: Any) -> Tokens:
    """Phi-3.5's end of a turn is only in its generation config."""
    text, markers = config.get_text_config(), tokenizer.get_added_vocab().values()
    stated = [token for part in (config, text) for token in _listed_ends(part.to_dict())]
    # A config that names none gets its class's default, which may be an ordinary word here.
    ends = [token for token in stated if token in markers]
    ends += _listed_ends(_stored(name, "generation_config.json"))
    return tuple(token for token in ends if 0 <= token < getattr(text, "vocab_size", 0))


def _listed_ends(settings: dict[str, Any]) -> list[int]:
    given = settings.get("eos_token_id")
    return [one for one in (given if isinstance(given, list) else [given]) if isinstance(one, int)]


def _load_config(name: str) -> Any:
    if Path(name).is_file():
        raise InputError(f"{name} is a file. Give the folder that holds the model, or a hub id.")
    if Path(name).is_dir():
        check_readable(Path(name), "*.json", "*.safetensors", "*.model")
    # `transformers` attaches an adapter unasked, but only if PEFT is installed. Merging it here
    # would round differently on each machine, and so give each another digest of the weights.
    if adapter := _stored(name, ADAPTER_CONFIG):
        fix = (
            "If it is your prompt, give it as one. To use the model, take the adapter's files out."
            if adapter.get("num_virtual_tokens")
            else "Merge it with PEFT's merge_and_unload(), save the result and its tokenizer in a "
            "new folder, and give that."
        )
        raise InputError(f"{name} holds a PEFT adapter ({ADAPTER_CONFIG}). {fix}")
    with fetching(name) as (place, revision):
        config = transformers.AutoConfig.from_pretrained(
            place, revision=revision, trust_remote_code=False
        )
    model_class(name, config)
    return config


def _stored(name: str, file: str) -> dict[str, Any]:
    """One of the JSON files that a model may have. Offline, one that is not cached is absent."""
    with fetching(name) as (place, revision):
        config_file = cached_file(place, "config.json", revision=revision)
        found = cached_file(
            place,
            file,
            # Of a commit the cache knows which files it lacks, so nothing waits for the network.
            revision=Path(config_file).parent.name if config_file else revision,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )
        return dict(json.loads(Path(found).read_bytes())) if found else {}


def load_backbone(
    name: str, device: str, precision: str, engine: str, recorded: str | None = None
) -> Backbone:
    """`recorded` is the revision to prefer where `name` gives none. A hub can drop a commit and
    keep its weights, so the latest is tried next, and the caller checks what it gets."""
    if recorded and "@" not in name and not Path(name).is_dir():
        with suppress(FetchError):
            return load_backbone(f"{name}@{recorded}", device, precision, engine)
        announce([f"Cannot load revision {recorded} of {name}. Trying its latest instead."])
    if engine not in ENGINES:
        raise InputError(f"Unknown engine {engine!r}. {suggest(engine, ENGINES)}")
    place = choose_device(device)
    announce(check_precision(precision, place))
    config = _load_config(name)
    obstacle = None if config.model_type in _T5_FAMILY else llama_weights.obstacle(config)
    fast = engine != "transformers" and not obstacle
    if engine == "fast" and obstacle:
        raise InputError(f"The fast engine cannot run {name}: {obstacle}. Leave out --engine.")
    if precision == "int8" and not fast:
        reason = f", and it cannot run {name}: {obstacle}" if obstacle else ""
        raise InputError(f"Only the fast engine has int8{reason}. Use fp32 or bf16.")
    tokenizer, auto = load_tokenizer(name), model_class(name, config)
    model, config_file = _load_whole(name, auto)
    local = Path(name).is_dir()
    identity = ModelIdentity(
        name=str(Path(name).resolve()) if local else split_revision(name)[0],
        revision=None if local else config_file.parent.name,
        weights=_weights_digest(model),
        width=model.get_input_embeddings().weight.shape[1],
    )
    ends = json.dumps(tokenizer.other_ends).encode() if tokenizer.other_ends else b""
    configuration = hashlib.sha256(config_file.read_bytes() + ends).hexdigest()
    if fast and config.is_encoder_decoder:
        t5 = t5_weights.convert(model, place, precision)
        return T5Engine(t5, tokenizer, identity, configuration, place, precision)
    if fast:
        assert isinstance(tokenizer, CausalText)
        llama = llama_weights.convert(model, place, precision)
        return LlamaEngine(llama, tokenizer, identity, configuration, place, precision)
    plain = ReferenceBackbone if config.is_encoder_decoder else CausalBackbone
    with quietly():
        on_cpu = plain(model, tokenizer, identity, configuration, torch.device("cpu"), "fp32")
        check_fit(name, on_cpu)
    if engine == "auto":
        announce([f"{name} runs on transformers, and not on the fast engine: {obstacle}."])
    return plain(model, tokenizer, identity, configuration, place, precision)


def _load_whole(name: str, auto: Any) -> tuple[Any, Path]:
    """The model and its config file."""
    model, missing = _load_weights(name, auto)
    if missing:  # `transformers` makes them up without an error.
        raise InputError(
            f"{name} lacks weights such as {min(missing)}. "
            "Give a whole model, with its output layer."
        )
    with fetching(name) as (place, revision):
        config_file = Path(str(cached_file(place, "config.json", revision=revision)))
    _check_output_layer(name, auto, model, json.loads(config_file.read_bytes()))
    return model, config_file


def _load_weights(name: str, auto: Any, config: Any = None) -> tuple[Any, set[str]]:
    """The model, and the weights that its files lack."""
    with fetching(name) as (place, revision):
        model, loading = auto.from_pretrained(
            place, revision=revision, config=config, dtype=torch.float32, output_loading_info=True
        )
    return model, set(loading["missing_keys"])


def _check_output_layer(name: str, auto: Any, model: Any, stored: dict[str, Any]) -> None:
    """`stored` is the config file."""
    config = model.config
    if config.model_type not in _ALWAYS_TIED or model.lm_head.weight is not model.shared.weight:
        return
    said_untied = stored.get("tie_word_embeddings") is False
    if not said_untied and getattr(config, "scale_decoder_outputs", False):
        return  # The original T5.
    untied = copy.deepcopy(config)
    untied.tie_word_embeddings = False
    _, missing = _load_weights(name, auto, untied)
    if _HEAD not in missing and not missing >= _EMBEDDINGS:
        return  # Both are there, and are equal.
    lost = _HEAD if _HEAD in missing else "shared.weight"
    # Saved by `transformers` 5, every config says tied. Only the saving class is left to tell.
    if said_untied or type(model).__name__ not in (config.architectures or [type(model).__name__]):
        raise InputError(
            f"{name} lacks {lost}: its output layer and its embeddings are not tied, so it needs "
            f"both. Give a whole model, saved as a {type(model).__name__}."
        )
    announce(
        [
            f"{name} has no {lost}, so one matrix serves as its embeddings and its output layer. "
            "That is right only if it was trained so, which T5 1.1, Flan-T5 and mT5 were not."
        ]
    )


def load_original(identity: ModelIdentity) -> tuple[Any, Any, dict[str, Any]]:
    """A backbone's model and tokenizer as `transformers` gives them, and its config file."""
    name = f"{identity.name}@{identity.revision}" if identity.revision else identity.name
    model, config_file = _load_whole(name, model_class(name, _load_config(name)))
    if _weights_digest(model) != identity.weights:
        raise InputError(f"The weights in {name} have changed since it was loaded. Load it again.")
    return model, _transformers_tokenizer(name), json.loads(config_file.read_bytes())


def _transformers_tokenizer(name: str) -> Any:
    with fetching(name) as (place, revision):
        return transformers.AutoTokenizer.from_pretrained(
            place, revision=revision, trust_remote_code=False
        )


def _weights_digest(model: Any) -> str:
    """Blind to the parameters' names, order and tying, which change between library versions."""
    digests = sorted({tensor_digest(parameter) for parameter in model.parameters()})
    return hashlib.sha256("".join(digests).encode()).hexdigest()


@contextmanager
def fetching(name: str) -> Iterator[tuple[str, str]]:
    """Yields the folder or hub id, and the revision."""
    place, revision = split_revision(name)
    try:
        with quietly():
            yield place, revision or "main"
    except Exception as error:  # The hub, HTTP and weight-file libraries share no base class.
        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            raise InputError(
                f"{place} is a gated model. Ask for access at {constants.ENDPOINT}/{place}, then "
                "log in with `hf auth login`, or set HF_TOKEN to a token that may read it."
            ) from error
        raise FetchError(
            f"Cannot load the model {name!r}. Check its spelling and your connection, or give a "
            f"folder that holds the model. ({type(error).__name__}: {first_line(error)})"
        ) from error


@contextmanager
def quietly() -> Iterator[None]:
    """Without the notes and progress bars of `transformers`."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity(logging.ERROR)
    bars = transformers_logging.set_tqdm_hook(
        lambda factory, args, options: factory(*args, **{**options, "disable": True})
    )
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        transformers_logging.set_tqdm_hook(bars)
