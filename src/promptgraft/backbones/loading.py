"""Fetch a model by hub id or folder, and identify it by its content."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import logging as transformers_logging
from transformers.utils.hub import cached_file

from promptgraft.backbones.causal import CausalBackbone
from promptgraft.backbones.fitness import check_takes_embeddings, model_class, refusal
from promptgraft.backbones.hardware import check_precision, choose_device
from promptgraft.backbones.llama import weights as llama_weights
from promptgraft.backbones.llama.engine import LlamaEngine
from promptgraft.backbones.names import is_unpinned, split_revision
from promptgraft.backbones.protocol import Backbone
from promptgraft.backbones.reference import ReferenceBackbone
from promptgraft.backbones.t5 import weights as t5_weights
from promptgraft.backbones.t5.engine import T5Engine
from promptgraft.backbones.tokenizer import CausalText, EncoderText
from promptgraft.backbones.wholeness import check_own_head, check_whole
from promptgraft.errors import InputError, suggest
from promptgraft.progress import announce
from promptgraft.prompts.prompt import tensor_digest
from promptgraft.prompts.provenance import ModelIdentity

DEFAULT_MODEL = "google-t5/t5-base"
ENGINES = ("auto", "fast", "transformers")

_T5_FAMILY = ("t5", "mt5")


class FetchError(InputError):
    """The files could not be had, which says nothing against another revision."""


def load_tokenizer(name: str) -> EncoderText:
    """Needs no weights, so it is quick even for a large model."""
    config, tokenizer = _load_config(name), _own_tokenizer(name)
    # Given a folder without tokenizer files, transformers builds a vocabulary of no words.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise InputError(f"{name} has no tokenizer files. Save the model's tokenizer there too.")
    if not tokenizer.is_fast or tokenizer.eos_token_id is None:
        raise refusal(name, config, "its tokenizer has no end token, or gives no offsets")
    hub_id = None if Path(name).is_dir() else split_revision(name)[0]
    return (EncoderText if config.is_encoder_decoder else CausalText)(tokenizer, config, hub_id)


def _load_config(name: str) -> Any:
    with _fetching(name) as (place, revision):
        config = transformers.AutoConfig.from_pretrained(
            place, revision=revision, trust_remote_code=False
        )
    model_class(name, config)
    return config


def load_backbone(
    name: str, device: str, precision: str, engine: str, recorded: str | None = None
) -> Backbone:
    """`recorded` is the revision to prefer where `name` gives none. A hub can drop a commit and
    keep its weights, so the latest is tried next, and the caller checks what it gets."""
    if recorded and is_unpinned(name):
        with suppress(FetchError):
            return load_backbone(f"{name}@{recorded}", device, precision, engine)
        announce([f"Cannot load revision {recorded} of {name}. Trying its latest instead."])
    if engine not in ENGINES:
        raise InputError(f"Unknown engine {engine!r}. {suggest(engine, ENGINES)}")
    place = choose_device(device)
    announce(check_precision(precision, place))
    config = _load_config(name)
    unknown = None if config.model_type in _T5_FAMILY else llama_weights.obstacle(config)
    fast = engine != "transformers" and not unknown
    if engine == "fast" and unknown:
        raise InputError(f"The fast engine cannot run {name}: {unknown}. Leave out --engine.")
    if precision == "int8" and not fast:
        reason = f", and it cannot run {name}: {unknown}" if unknown else ""
        raise InputError(f"Only the fast engine has int8{reason}. Use fp32 or bf16.")
    tokenizer, auto = load_tokenizer(name), model_class(name, config)
    model, config_file = _load_whole(name, auto)
    if not fast:
        check_takes_embeddings(name, model)
    local = Path(name).is_dir()
    identity = ModelIdentity(
        name=str(Path(name).resolve()) if local else split_revision(name)[0],
        revision=None if local else config_file.parent.name,
        weights=_weights_digest(model),
        width=model.get_input_embeddings().weight.shape[1],
    )
    configuration = hashlib.sha256(config_file.read_bytes()).hexdigest()
    facts = (tokenizer, identity, configuration, place, precision)
    if fast and config.is_encoder_decoder:
        return T5Engine(t5_weights.convert(model, place, precision), *facts)
    if fast:
        assert isinstance(tokenizer, CausalText)
        return LlamaEngine(llama_weights.convert(model, place, precision), tokenizer, *facts[1:])
    if engine == "auto":
        announce([f"{name} runs on transformers, and not on the fast engine: {unknown}."])
    return (ReferenceBackbone if config.is_encoder_decoder else CausalBackbone)(model, *facts)


def _load_whole(name: str, auto: Any) -> tuple[Any, Path]:
    """The model and its config file."""

    def load(config: Any = None) -> tuple[Any, set[str]]:
        with _fetching(name) as (place, revision):
            model, loading = auto.from_pretrained(
                place,
                revision=revision,
                config=config,
                dtype=torch.float32,
                output_loading_info=True,
            )
        return model, set(loading["missing_keys"])

    model, missing = load()
    check_whole(name, missing)
    with _fetching(name) as (place, revision):
        config_file = Path(str(cached_file(place, "config.json", revision=revision)))
    check_own_head(name, model, json.loads(config_file.read_bytes()), lambda c: load(c)[1])
    return model, config_file


def load_original(identity: ModelIdentity) -> tuple[Any, Any, dict[str, Any]]:
    """A backbone's model and tokenizer as `transformers` gives them, and its config file."""
    name = f"{identity.name}@{identity.revision}" if identity.revision else identity.name
    model, config_file = _load_whole(name, model_class(name, _load_config(name)))
    if _weights_digest(model) != identity.weights:
        raise InputError(f"The weights in {name} have changed since it was loaded. Load it again.")
    return model, _own_tokenizer(name), json.loads(config_file.read_bytes())


def _own_tokenizer(name: str) -> Any:
    with _fetching(name) as (place, revision):
        return transformers.AutoTokenizer.from_pretrained(
            place, revision=revision, trust_remote_code=False
        )


def _weights_digest(model: Any) -> str:
    """Blind to the parameters' names, order and tying, which change between library versions."""
    digests = sorted({tensor_digest(parameter) for parameter in model.parameters()})
    return hashlib.sha256("".join(digests).encode()).hexdigest()


@contextmanager
def _fetching(name: str) -> Iterator[tuple[str, str]]:
    """Yields the folder or hub id, and the revision."""
    place, revision = split_revision(name)
    try:
        with quietly():
            yield place, revision or "main"
    except Exception as error:  # The hub, HTTP and weight-file libraries share no base class.
        cause = str(error).strip().partition("\n")[0]
        raise FetchError(
            f"Cannot load the model {name!r}. Check its spelling and your connection, or give a "
            f"folder that holds the model. ({type(error).__name__}: {cause})"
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
