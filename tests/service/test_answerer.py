import gc
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from served import LONG, ROWS, as_ask_gives, eventually, questions_for

import promptgraft
from promptgraft import InputError, TrainingError
from promptgraft.backbones.for_prompts import Hardware
from promptgraft.prompts.files import write_prompt
from promptgraft.service import batcher, service
from promptgraft.service.loaded import LoadedPrompts

NAMES = ["choices", "colours", "decoder", "sheet", "unsure"]
ROW = {key: ROWS[0][key] for key in ("question", "context")}


@pytest.fixture
def folder(prompt_folder, tmp_path):
    return shutil.copytree(prompt_folder, tmp_path / "prompts")


@pytest.fixture
def gated(folder, tiny, monkeypatch):
    """A service whose first batch waits for `release`, and a list of its batches."""
    batches, gate, real = [], threading.Event(), batcher.read_passes

    def read_passes(passes, model):
        batches.append(passes)
        gate.wait()
        return real(passes, model)

    def release(calls):
        eventually(lambda: len(running._batcher._waiting) == calls)
        gate.set()

    monkeypatch.setattr(batcher, "read_passes", read_passes)
    with closing(service.Service(LoadedPrompts([folder], tiny, Hardware("cpu")))) as running:
        running.submit([ROW | {"prompt": "colours"}])
        eventually(lambda: batches)
        yield running, batches, release
        gate.set()


def test_threads_get_the_answers_of_ask(folder, tiny, other_model):
    asked = [(name, one) for name in NAMES for one in questions_for(name)]
    order = np.random.default_rng(0).permutation(len(asked))
    with promptgraft.load_prompts(folder, device="cpu") as prompts, ThreadPoolExecutor(16) as pool:
        assert prompts.names == NAMES
        futures = {n: pool.submit(prompts.ask, prompt=asked[n][0], **asked[n][1]) for n in order}
        found = [futures[n].result() for n in range(len(asked))]
        assert len({one.model for one in prompts._service.prompts.served.values()}) == 2
    models = dict.fromkeys(NAMES, tiny) | {"decoder": other_model("llama")}
    wanted = [one for name in NAMES for one in as_ask_gives(folder, name, models[name])]
    assert [(one.answer, one.span) for one in found] == [(one.answer, one.span) for one in wanted]
    confidences = [one.confidence for one in wanted]
    assert [one.confidence for one in found] == pytest.approx(confidences, rel=1e-3)
    assert len(set(confidences)) > len(asked) / 2
    with pytest.raises(InputError, match="closed"):
        prompts.ask(prompt="colours", **ROW)


def test_prompts_share_a_batch_and_a_long_document_takes_turns(gated):
    running, batches, release = gated
    long = running.submit([ROW | {"prompt": "colours", "context": LONG}] * 5)
    eventually(lambda: running._batcher._waiting)
    shorts = [running.submit([ROW | {"prompt": name}]) for name in ("unsure", "sheet", "colours")]
    still_reading = []
    for one in shorts:
        one.add_done_callback(lambda _: still_reading.append(not long.done()))
    release(4)
    assert len(long.result()) == 5
    assert still_reading == [True] * 3
    assert len({one.predictor for one in batches[1]}) == 3
    assert sum(map(len, batches)) == 1 + 3 + 5 * 4


def test_a_call_that_fails_leaves_its_batch_whole(gated, folder):
    running, batches, release = gated
    good = promptgraft.load_prompt(folder / "colours.safetensors")
    write_prompt(good, folder / "broken.safetensors")
    eventually(lambda: "broken" in running.prompts.served)
    running.prompts.served["broken"].prompt.tensor.fill_(float("nan"))
    broken, whole = (running.submit([ROW | {"prompt": name}]) for name in ("broken", "colours"))
    release(2)
    with pytest.raises(TrainingError, match="not finite"):
        broken.result()
    assert whole.result()[0].prediction.confidence > 0
    assert len(batches[1]) == 2


def test_a_full_queue_refuses_at_once_and_a_cancelled_call_is_not_read(gated, monkeypatch):
    running, batches, release = gated
    monkeypatch.setattr(service, "MOST_WAITING", 4)
    dropped = running.submit([ROW | {"prompt": "unsure"}] * 3)
    with pytest.raises(service.QueueFullError, match="at most 4"):
        running.submit([ROW | {"prompt": "colours"}])
    eventually(lambda: running._batcher._waiting)
    dropped.cancel()
    kept = running.submit([ROW | {"prompt": "colours"}])
    release(2)
    kept.result()
    assert [*map(len, batches)] == [1, 1]
    eventually(lambda: running.waiting == 0)


def test_files_are_followed(folder, tiny, caplog):
    loaded = LoadedPrompts([folder], tiny, Hardware("cpu"))
    first, path = loaded.served["colours"], folder / "colours.safetensors"
    decoder = weakref.ref(loaded.served["decoder"].model)
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    (folder / "half.safetensors").write_bytes(b"")
    (folder / "notes.txt").write_text("No prompt.")
    (folder / "decoder.safetensors").unlink()
    np.save(folder / "sheet.npy", np.ones((2, 32)))
    for _ in range(2):
        loaded.refresh()
    assert loaded.served["colours"] is first
    assert loaded.stale == {"colours"}
    assert sorted(loaded.served) == ["choices", "colours", "sheet", "unsure"]
    assert loaded.served["sheet"].prompt.provenance
    for told in ("goes on serving", "half was not loaded", "sheet.npy is not served"):
        assert caplog.text.count(told) == 1
    gc.collect()
    assert decoder() is None
    write_prompt(replace(first.prompt, tensor=first.prompt.tensor + 1), path)
    loaded.refresh()
    assert loaded.served["colours"].prompt.tensor.equal(first.prompt.tensor + 1)
    assert not loaded.stale


def test_a_folder_that_is_gone_leaves_its_prompts_serving(folder, tiny, monkeypatch):
    monkeypatch.chdir(folder.parents[1])
    loaded = LoadedPrompts([f"{folder.parent.name}/prompts"], tiny, Hardware("cpu"))
    folder.rename(folder.with_name("moved"))
    with pytest.raises(FileNotFoundError):
        loaded.refresh()
    assert sorted(loaded.served) == NAMES


def test_a_model_that_could_not_be_had_is_tried_again(folder, tiny, monkeypatch):
    away = (folder / "decoder.safetensors").rename(folder.parent / "decoder.safetensors")
    loaded = LoadedPrompts([folder], tiny, Hardware("cpu"))
    away.rename(folder / away.name)
    monkeypatch.setattr("promptgraft.service.loaded._RETRY_SECONDS", 0)
    with monkeypatch.context() as broken:
        broken.setattr("promptgraft.service.loaded.as_backbone", None)
        loaded.refresh()
    assert "decoder" not in loaded.served
    loaded.refresh()
    assert "decoder" in loaded.served


def test_documents_wait_apart_and_are_dropped_unread_when_their_callers_leave(folder, tiny):
    with closing(service.Service(LoadedPrompts([folder], tiny, Hardware("cpu")))) as running:
        prepared, real, gate = [], running._prepared, threading.Event()
        running._prepared = lambda given: prepared.append(given) or real(given)
        running._long.submit(gate.wait)
        document = ROW | {"prompt": "colours", "context": LONG * 3}
        for future in [running.submit([document]) for _ in range(20)]:
            future.cancel()
        try:
            assert running.submit([ROW | {"prompt": "colours"}]).result(120)
            assert running.waiting >= 20
        finally:
            gate.set()
    assert (len(prepared), running.waiting) == (1, 0)


def test_a_lone_prompt_needs_no_name_and_a_span_counts_the_text_as_sent(folder, tiny):
    with promptgraft.load_prompts(folder / "sheet.safetensors", model=tiny) as prompts:
        assert prompts.ask(ROW["context"]) == prompts.ask(context=ROW["context"])
        ((asked, _),) = prompts._service.submit([{"question": "  a\r\nred door"}]).result()
    assert asked.question.span_as_written(2, 5) == (5, 8)


def test_what_cannot_be_served_is_refused_at_the_start(folder, tiny, tmp_path):
    np.save(tmp_path / "colours.npy", np.ones((2, 32)))
    (tmp_path / "empty").mkdir()
    for given, cause in [
        ([folder, tmp_path / "colours.npy"], "would both be 'colours'"),
        (tmp_path / "colours.npy", "does not name its model"),
        (tmp_path / "empty", "There is no prompt in"),
        (tmp_path / "absent.safetensors", "no such prompt file"),
        ([promptgraft.load_prompt(folder / "sheet.safetensors")], "named after its file"),
    ]:
        with pytest.raises(InputError, match=cause):
            promptgraft.load_prompts(given)
    with promptgraft.load_prompts([tmp_path / "colours.npy"] * 2, model=tiny) as prompts:
        assert prompts.names == ["colours"]
