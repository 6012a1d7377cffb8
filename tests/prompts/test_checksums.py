"""Damage that leaves a file readable must not change what it says."""

import json
import shutil

import pytest
from tiny import FAST, colour_rows, write_rows
from version_1 import VERSION_1

from promptgraft import InputError, convert, load_prompt, load_task, read_study, run_study, train
from promptgraft.prompts.provenance import Provenance
from promptgraft.studies.manifest import Manifest
from promptgraft.studies.store import Store


@pytest.fixture(scope="module")
def prompt_file(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("sealed") / "p.safetensors"
    task = load_task(colour_rows(12), template="ask: {question} in: {context}")
    train(task, path, model=tiny, settings=FAST)
    return path


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"ask: {question}", b"asq: {question}"),
        (b'"provenance"', b'"provenancf"'),
        (b'"start"', b'"starf"'),
        (b"[3,32]", b"[32,3]"),
        (b'"I64"', b'"U64"'),
        (b'"digest"', b'"digesu"'),
        (b'"format_version":"3"', b'"format_version":"1"'),
        (b'"format_version":"3"', b'"format_version":"0"'),
    ],
)
def test_a_prompts_digest_covers_its_header(prompt_file, tmp_path, before, after):
    content = prompt_file.read_bytes()
    assert before in content
    (tmp_path / "p.safetensors").write_bytes(content.replace(before, after))
    with pytest.raises(InputError, match="is damaged"):
        load_prompt(tmp_path / "p.safetensors")


def test_a_version_1_prompt_is_converted_whole(tmp_path):
    old = load_prompt(VERSION_1 / "prompt.safetensors")
    path = convert(old, tmp_path / "new.safetensors")
    assert b'"format_version":"3"' in path.read_bytes()
    new = load_prompt(path)
    assert (new.provenance, new.seen_rows) == (old.provenance, old.seen_rows)
    assert new.tensor.equal(old.tensor)


@pytest.fixture(scope="module")
def study(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    write_rows(folder / "färg.jsonl", colour_rows(20))
    (folder / "study.toml").write_text('tasks = ["färg.jsonl"]', encoding="utf-8")
    return run_study(folder / "study.toml", folder / "out", model=tiny, settings=FAST)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b'"kind": "vanilla"', b'"kind": "random"'),
        (b'"seed": 0', b'"seed": 1'),
        (b'"digest"', b'"digesu"'),
        (b'"format_version": 3', b'"format_version": 1'),
        (b'"format_version": 3', b'"format_version": 0'),
    ],
)
def test_a_damaged_manifest_is_not_read_and_a_rerun_mends_it(study, tiny, tmp_path, before, after):
    folder = shutil.copytree(study.folder, tmp_path / "out")
    content = (folder / "study.json").read_bytes()
    assert before in content
    (folder / "study.json").write_bytes(content.replace(before, after, 1))
    with pytest.raises(InputError, match="damaged"):
        read_study(folder)
    again = run_study(study.folder.parent / "study.toml", folder, model=tiny, settings=FAST)
    assert (again.jobs_run, again.manifest) == (0, study.manifest)


def test_a_manifests_digest_is_blind_to_its_spacing(study, tmp_path):
    document = json.loads((study.folder / "study.json").read_bytes())
    (tmp_path / "study.json").write_text(json.dumps(document, indent=4), newline="\r\n")
    assert Store(tmp_path).read_manifest() == study.manifest


def test_a_field_that_a_later_release_adds_breaks_no_digest(study, prompt_file, monkeypatch):
    class LaterManifest(Manifest, frozen=True):
        added: int = 7

    class LaterProvenance(Provenance, frozen=True):
        added: int = 7

    monkeypatch.setattr("promptgraft.studies.store.Manifest", LaterManifest)
    monkeypatch.setattr("promptgraft.prompts.migration.Provenance", LaterProvenance)
    assert read_study(study.folder).manifest.added == load_prompt(prompt_file).provenance.added == 7
