import json
import os
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hub import serve
from huggingface_hub import constants, hf_api
from served import save_prompts
from tiny import colour_rows, save_other_model, save_tiny_model, write_rows

import promptgraft
from promptgraft.cli import main
from promptgraft.prompts import builtin
from promptgraft.prompts.files import write_prompt
from promptgraft.prompts.prompt import tensor_digest

# Before Ray is imported. Otherwise it swaps 127.0.0.1 for the machine's network address.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def own_model_notes(tmp_path_factory):
    """The folders of the tests' models stay out of the user's cache, in child processes too."""
    os.environ["HF_ASSETS_CACHE"] = constants.HF_ASSETS_CACHE = str(
        tmp_path_factory.mktemp("notes")
    )


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def other_folder(tmp_path_factory):
    """The same shape as the tiny model, with other weights."""
    return save_tiny_model(tmp_path_factory.mktemp("other"), seed=1)


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    return promptgraft.load_model(tiny_folder, device="cpu")


@pytest.fixture(scope="session")
def other_model(tmp_path_factory):
    """A tiny model of a type in `OTHER_MODELS`, or a real one by its hub id."""

    @cache
    def load(kind, engine="auto"):
        name = kind if "/" in kind else save_other_model(tmp_path_factory.mktemp(kind), kind)
        return promptgraft.load_model(name, device="cpu", engine=engine)

    return load


@pytest.fixture(scope="session")
def prompt_folder(tiny, other_model, tmp_path_factory):
    return save_prompts(tmp_path_factory.mktemp("prompts"), tiny, other_model("llama"))


@pytest.fixture(scope="session")
def t5_small():
    return promptgraft.load_model("google-t5/t5-small", device="cpu")


@pytest.fixture
def ship(monkeypatch, tmp_path):
    """Replace the built-in sources by prompts of tiny models."""
    folder = tmp_path / "shipped"
    folder.mkdir()
    monkeypatch.setattr(builtin, "FOLDER", folder)
    monkeypatch.setattr(builtin, "MARKS", folder)

    def add(name, prompt, formats=("extractive",), rows=(), abstains=False, most_rows=None):
        record = builtin.BuiltInSource(
            **{"name": f"builtin:{name}", "model": prompt.backbone_name, "layout": "paper"},
            **{"purpose": "Colours", "formats": formats, "abstains": abstains},
            **{"train_rows": 1, "held_out_rows": 9, "trivial_f1": 0},
            **{"bare_f1": 1, "f1": 7, "gain_interval": (2, 8)},
            data=[builtin.Credit(task=name, title="Colours", makers="promptgraft", licence="MIT")],
            most_rows=most_rows,
            digest=tensor_digest(prompt.tensor),
        )
        (folder / f"{name}.json").write_text(record.model_dump_json())
        write_prompt(prompt, folder / f"{name}.safetensors")
        np.save(folder / f"{name}.npy", np.array([row.fingerprint for row in rows], dtype=np.int64))
        builtin.built_in_sources.cache_clear()
        return record.name

    builtin.built_in_sources.cache_clear()
    yield add
    builtin.built_in_sources.cache_clear()
    builtin.task_marks.cache_clear()


@pytest.fixture
def colours(tmp_path):
    return write_rows(tmp_path / "colours.jsonl", colour_rows(40))


@pytest.fixture
def cli(capsys):
    """Run a command in this process. An exception that escapes it fails the test."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        parsed = json.loads(out) if "--json" in arguments and not stop.value.code else None
        return SimpleNamespace(code=stop.value.code, out=out, err=err, json=parsed)

    return run


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Point the real download code at an empty loopback hub, with an empty cache."""
    with serve() as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        # Two shared clients keep the address that they were made with.
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)  # Retries.
        yield server
