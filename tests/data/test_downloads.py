"""A cached folder that lacks files is never taken for whole."""

import pytest
from hub import MAIN, parquet
from huggingface_hub import hf_hub_download
from tiny import FAST, colour_rows

from promptgraft import InputError, convert, load_prompt, load_task, train


@pytest.fixture(params=["dataset", "model"])
def published(request, hub, tiny, tmp_path):
    """Its kind, a file that it reads well enough without, and a call that needs that file."""
    rows = colour_rows(40)
    if request.param == "dataset":
        shards = {f"data/train-{n}.parquet": parquet(rows[n::2]) for n in range(2)}
        hub.commits["team/work", MAIN] = shards
        address = "hf://datasets/team/work"
        return "dataset", "data/train-1.parquet", lambda: len(load_task(address).unsplit) == 40
    prompt = train(rows, model=tiny, settings=FAST).prompt
    folder = convert(prompt, tmp_path / "adapter", to="peft", model=tiny)
    hub.commits["team/work", MAIN] = {path.name: path.read_bytes() for path in folder.iterdir()}
    return "model", "promptgraft.safetensors", lambda: load_prompt("team/work").provenance


def test_an_interrupted_download_is_refused_offline(hub, published):
    _, last, is_whole = published
    hub.cut_short.add(last)
    with pytest.raises(InputError):
        is_whole()
    hub.stop()
    with pytest.raises(InputError, match=r"network|connection"):
        is_whole()


def test_it_is_finished_online_and_then_needs_no_network(hub, published):
    _, last, is_whole = published
    hub.cut_short.add(last)
    with pytest.raises(InputError):
        is_whole()
    hub.cut_short.clear()
    assert is_whole()
    hub.stop()
    assert is_whole()


def test_files_that_another_tool_fetched_are_refused_offline(hub, published):
    kind, last, is_whole = published
    for name in hub.commits["team/work", MAIN].keys() - {last}:
        hf_hub_download("team/work", name, repo_type=kind)
    hub.stop()
    with pytest.raises(InputError, match=r"network|connection"):
        is_whole()
