"""A model on the loopback hub is updated after a prompt was trained for it."""

import json
import shutil
from importlib.metadata import version

import peft
import pytest
from cards import card_code
from hub import MAIN
from tiny import FAST, colour_rows

from promptgraft import (
    InputError,
    ask,
    check,
    convert,
    evaluate,
    load_model,
    load_prompt,
    plan_study,
    run_study,
    train,
)

NAME, FIRST, SECOND = "team/model", MAIN, "b" * 40


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def update(hub, tiny_folder, other_folder, tmp_path):
    """Publishes the model. The call then moves main, and empties the cache as on a new machine."""
    hub.commits[NAME, FIRST] = files_of(tiny_folder)

    def move(same_weights=False, keep_first=True):
        hub.commits[NAME, SECOND] = files_of(tiny_folder if same_weights else other_folder)
        hub.branches |= {"main": SECOND, "v1": FIRST}
        if not keep_first:
            del hub.commits[NAME, FIRST]
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)

    return move


@pytest.fixture
def prompt(update, colours, tmp_path):
    train(colours, tmp_path / "p.safetensors", model=NAME, settings=FAST)
    return tmp_path / "p.safetensors"


def test_a_revision_is_named_after_an_at_sign(update, hub, tiny, colours):
    update()
    for revision in (FIRST, "v1"):
        found = load_model(f"{NAME}@{revision}").identity
        assert found == tiny.identity.model_copy(update={"name": NAME, "revision": FIRST})
    assert load_model(NAME).identity.revision == SECOND
    with pytest.raises(InputError, match="team/model@v2"):
        load_model(f"{NAME}@v2")
    hub.commits[NAME, "c" * 40] = {"config.json": hub.commits[NAME, FIRST]["config.json"]}
    assert check(colours, model=f"{NAME}@v1").preview
    with pytest.raises(InputError, match="no tokenizer files"):
        check(colours, model=f"{NAME}@{'c' * 40}")


def test_a_folder_with_an_at_sign_is_a_folder(tiny_folder, other_folder, colours, tmp_path):
    shutil.copytree(other_folder, tmp_path / "model")
    folder = shutil.copytree(tiny_folder, tmp_path / "model@v1")
    prompt = train(colours, model=folder, settings=FAST).prompt
    assert (prompt.backbone_name, prompt.backbone_revision) == (str(folder), None)
    assert evaluate(colours, prompt).model == str(folder)
    for name in (f"{tmp_path}/model@v2", f"{NAME}@", "@v1"):
        with pytest.raises(InputError, match="only a model on the hub has revisions"):
            load_model(name)


def test_an_update_does_not_strand_a_prompt(prompt, update, hub, cli, colours, tmp_path):
    before = cli("eval", colours, "--prompt", prompt, "--json").json
    update()
    for flags in ([], ["--model", NAME], ["--model", f"{NAME}@v1"]):
        assert cli("eval", colours, "--prompt", prompt, "--json", *flags).json == before
    assert train(colours, source=prompt, settings=FAST).prompt.backbone_revision == FIRST
    refused = cli("eval", colours, "--prompt", prompt, "--model", f"{NAME}@main")
    assert (refused.code, f"--model with {NAME}@{FIRST}" in refused.err) == (2, True)
    hub.stop()
    assert cli("eval", colours, "--prompt", prompt, "--json").json == before


def test_another_model_does_not_get_the_prompts_revision(prompt, hub, tiny_folder, caplog):
    hub.commits["team/copy", SECOND], hub.branches["main"] = files_of(tiny_folder), SECOND
    ask("Why?", prompt, model="team/copy")
    assert "revision" not in caplog.text


def test_the_latest_stands_in_for_a_lost_commit_only_with_its_weights(prompt, update, caplog):
    before = ask("Why?", prompt)
    update(same_weights=True, keep_first=False)
    assert ask("Why?", prompt) == before
    assert f"Cannot load revision {FIRST} of {NAME}" in caplog.text
    with pytest.raises(InputError, match="Cannot load the model"):
        ask("Why?", prompt, model=f"{NAME}@{FIRST}")
    update(same_weights=False, keep_first=True)
    with pytest.raises(InputError, match=f"other weights than {NAME} holds at revision {SECOND}"):
        ask("Why?", prompt)


@pytest.mark.filterwarnings("ignore")
def test_an_export_keeps_the_revision(prompt, update, tiny, tmp_path, caplog):
    update()
    folder = convert(prompt, tmp_path / "adapter", to="peft")
    served = [card_code(folder)["base"], peft.AutoPeftModelForSeq2SeqLM.from_pretrained(folder)]
    for model in served:
        assert model.get_input_embeddings().weight.equal(tiny.token_embeddings())

    (folder / "promptgraft.safetensors").unlink()  # Now it is like any other tool's adapter.
    for foreign in (folder, convert(folder, tmp_path / "own.safetensors")):
        assert load_prompt(foreign).backbone_revision == FIRST
        further = train(colour_rows(12), source=foreign, settings=FAST).prompt
        assert further.provenance.backbone.weights == tiny.identity.weights
    assert "revision" not in caplog.text
    ask("Why?", folder, model=f"{NAME}@main")
    assert f"trained for revision {FIRST}" in caplog.text


def test_a_study_stays_at_its_revision_until_it_is_moved(update, colours, tmp_path):
    file, out = tmp_path / "study.toml", tmp_path / "out"
    file.write_text(f'model = "{NAME}"\ntasks = [{json.dumps(str(colours))}]')
    first = run_study(file, out, settings=FAST)
    update()
    assert plan_study(file, out, settings=FAST).training_runs == 0
    assert run_study(file, out, settings=FAST).jobs_run == 0
    file.write_text(file.read_text().replace(NAME, f"{NAME}@main"))
    moved = run_study(file, out, settings=FAST)
    assert (moved.jobs_run, moved.manifest.model.revision) == (first.jobs_run, SECOND)


def test_a_clusters_worker_loads_the_drivers_revision(update):
    from promptgraft.studies.cluster.actor import Worker, WorkerSetup

    model = load_model(NAME)
    setup = WorkerSetup(
        release=version("promptgraft"),
        model=model.identity,
        model_files={},
        configuration=model.configuration,
        engine="fast",
        precision="fp32",
        device="cpu",
        tasks={},
        checkpoint_seconds=60,
    )
    update()
    assert Worker().load(setup, threads=1) is None
    update(keep_first=False)
    assert "another revision" in str(Worker().load(setup, threads=1))
