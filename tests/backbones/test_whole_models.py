"""Nothing that a model or an adapter needs is dropped or made up in silence."""

import json

import peft
import pytest
import safetensors.torch
import torch
from tiny import save_other_model, save_tiny_model
from transformers import AutoModel, AutoModelForSeq2SeqLM

from promptgraft import InputError, load_model, load_prompt


def edit_config(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def edit_weights(folder, change):
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    safetensors.torch.save_file(change(weights), folder / "model.safetensors", {"format": "pt"})


def without(*words):
    return lambda weights: {k: v for k, v in weights.items() if not any(w in k for w in words)}


@pytest.fixture
def untied(tmp_path):
    return save_tiny_model(tmp_path / "untied", tie_word_embeddings=False)


@pytest.mark.parametrize("engine", ["fast", "transformers"])
@pytest.mark.parametrize("lost", [("lm_head",), ("shared", "embed_tokens")])
def test_an_untied_t5_needs_its_head_and_its_embeddings(untied, engine, lost):
    load_model(untied, engine=engine)
    edit_weights(untied, without(*lost))
    with pytest.raises(InputError, match=f"lacks {lost[0]}.weight: .* not tied"):
        load_model(untied, engine=engine)


def test_so_does_an_untied_mt5(tmp_path):
    edit_config(save_other_model(tmp_path, "mt5") / "config.json", tie_word_embeddings=False)
    with pytest.raises(InputError, match=r"lacks lm_head\.weight"):
        load_model(tmp_path)


def test_an_untied_t5_that_was_saved_without_its_head(untied):
    AutoModel.from_pretrained(untied).save_pretrained(untied)
    with pytest.raises(InputError, match=r"lacks lm_head.*saved as a T5ForConditionalGeneration"):
        load_model(untied)


def test_a_head_that_equals_the_embeddings_is_not_missing(untied, caplog):
    edit_weights(untied, lambda found: found | {"lm_head.weight": found["shared.weight"].clone()})
    load_model(untied)
    assert not caplog.text


def test_files_that_leave_it_in_doubt_get_a_warning(untied, caplog):
    edit_config(untied / "config.json", tie_word_embeddings=True)  # As transformers 5 saves it.
    load_model(untied)
    assert not caplog.text
    edit_weights(untied, without("lm_head"))
    load_model(untied)
    assert "has no lm_head.weight" in caplog.text


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_real_models_are_whole(name, caplog):
    assert load_model(name, device="cpu").identity.width == 512
    assert not [record for record in caplog.records if record.name == "promptgraft"]


def save_adapter(model, folder, saving, **config):
    tuning = peft.PromptTuningConfig(task_type="SEQ_2_SEQ_LM", num_virtual_tokens=3, **config)
    base = AutoModelForSeq2SeqLM.from_pretrained(model)
    peft.get_peft_model(base, tuning).save_pretrained(folder, **saving)
    return folder


@pytest.mark.parametrize("safe", [True, False])
def test_an_adapter_with_modules_to_save_is_refused(untied, tmp_path, safe):
    folder = save_adapter(untied, tmp_path, {"safe_serialization": safe}, modules_to_save=["wo"])
    with pytest.raises(InputError, match=r"weights beside its prompt \(modules_to_save: wo\)"):
        load_prompt(folder)


def test_so_is_one_with_any_other_weights(untied, tmp_path):
    file = save_adapter(untied, tmp_path, {}) / "adapter_model.safetensors"
    load_prompt(tmp_path)
    extra = {"base_model.shared.weight": torch.ones(9, 32)}  # As after resizing the vocabulary.
    safetensors.torch.save_file(safetensors.torch.load(file.read_bytes()) | extra, file)
    with pytest.raises(InputError, match=r"beside its prompt \(base_model.shared.weight\)"):
        load_prompt(tmp_path)
