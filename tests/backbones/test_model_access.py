"""Models that are not simply there to load: behind a gate, or under an adapter."""

import shutil
from pathlib import Path

import peft
import pytest
import torch
from hub import MAIN
from transformers import AutoModelForCausalLM, AutoTokenizer

from promptgraft import InputError, Prompt, convert, load_model
from promptgraft.backbones.protocol import Query


def publish(hub, folder):
    hub.commits["team/model", MAIN] = {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def adapted(other_model, tmp_path):
    """A whole model's folder with a LoRA adapter in it, and the two together."""
    folder = shutil.copytree(other_model("llama").identity.name, tmp_path / "model")
    config = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(folder), config)
    model.save_pretrained(folder)
    return folder, model


@pytest.mark.parametrize("engine", ["auto", "transformers"])
@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("on_hub", [False, True])
def test_an_adapter_is_never_ignored(adapted, hub, engine, alone, on_hub):
    folder, _ = adapted
    if alone:
        (folder / "config.json").unlink()
    publish(hub, folder)
    with pytest.raises(InputError, match=r"holds a PEFT adapter.*merge_and_unload"):
        load_model("team/model" if on_hub else folder, engine=engine)


def test_the_advised_merge_gives_the_adapted_model_under_its_own_digest(
    adapted, other_model, tmp_path
):
    folder, model = adapted
    expected = model(torch.tensor([[5, 6, 7]])).logits[0, -1:]
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    AutoTokenizer.from_pretrained(folder).save_pretrained(tmp_path / "merged")
    merged = load_model(tmp_path / "merged", engine="fast", device="cpu")
    found = merged.answer_logits([Query(torch.zeros(0, 32), (5, 6, 7))], [[(1,)]])
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    assert merged.identity.weights != other_model("llama").identity.weights


def test_a_prompts_adapter_is_no_model(tiny, tmp_path):
    folder = convert(Prompt("faq", torch.ones(2, 32)), tmp_path, to="peft", model=tiny)
    with pytest.raises(InputError, match="If it is your prompt"):
        load_model(folder)


def test_a_gated_model_gets_its_link_and_how_to_log_in(hub, other_model, cli):
    publish(hub, Path(other_model("llama").identity.name))
    hub.gated.add("team/model")
    for name in ("team/model", f"team/model@{MAIN}"):
        result = cli("ask", "Why?", "--model", name)
        assert (result.code, "spelling" in result.err) == (2, False)
        assert f"access at {hub.url}/team/model, then log in with `hf auth login`" in result.err
    assert "spelling" in cli("ask", "Why?", "--model", "team/modle").err
    hub.gated.clear()
    assert cli("ask", "Why?", "--model", "team/model").code == 0
    hub.stop()
    assert cli("ask", "Why?", "--model", "team/model").code == 0
