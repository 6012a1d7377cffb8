"""Where a chat's answer starts and ends. Each template has the structure of a real model's."""

import json
import shutil

import pytest
from tiny import colour_rows
from transformers import AutoTokenizer

from promptgraft import ask, load_model, load_task
from promptgraft.backbones.loading import load_tokenizer
from promptgraft.settings import RECIPES
from promptgraft.text.task_data import make_encoder
from promptgraft.text.written import write_out

THOUGHT = "{{ m.reasoning_content | default('') }}"
LAST_THINKS = "{% if loop.last %}<think>\n" + THOUGHT + "\n</think>\n\n{% endif %}"


def template(new_turn="", answer_lead="", system_end=""):
    """`new_turn` follows the last header, and `answer_lead` that of each given answer."""
    return (
        "{% for m in messages %}<s>{{ m.role }}"
        f"{{% if m.role == 'assistant' %}}{answer_lead}{{% else %}}={{% endif %}}"
        f"{{{{ m.content }}}}{{% if m.role == 'system' %}}{system_end}{{% endif %}}</s>"
        f"{{% endfor %}}{{% if add_generation_prompt %}}<s>assistant{{{{ {new_turn!r} }}}}"
        "{% endif %}"
    )


@pytest.fixture
def folder(other_model, tmp_path):
    return shutil.copytree(other_model("llama").identity.name, tmp_path / "model")


@pytest.mark.parametrize(
    ("new_turn", "answer_lead", "expected"),
    [
        pytest.param(
            "=<think>\n", "=" + LAST_THINKS, "=<think>\n\n</think>\n\n", id="Qwen3-Thinking"
        ),
        pytest.param("=<think>\n", "=", "=<think>\n\n</think>\n\n", id="R1-Distill"),
        pytest.param("=<thought>", "=", "=<thought>\n</thought>\n\n", id="another tag"),
        pytest.param(
            "=[muse]",
            "={% if m.thinking %}[muse]{{ m.thinking }}[say]{% endif %}",
            "=[muse][say]",
            id="no tag",
        ),
        pytest.param(
            "", "<|channel|>final<|message|>", "<|channel|>final<|message|>", id="gpt-oss"
        ),
        # Prompts have been trained on these, so their text must stay.
        pytest.param(
            "=<think>\n\n</think>\n\n", "=" + LAST_THINKS, "=<think>\n\n</think>\n\n", id="Qwen3"
        ),
        pytest.param("=", "=" + LAST_THINKS, "=", id="Qwen3-Instruct"),
        pytest.param("=<|c>thought\n<c|>", "=", "=<|c>thought\n<c|>", id="Gemma 4"),
        pytest.param("[/INST]", "[/INST] ", "[/INST]", id="Llama 2"),
        pytest.param("<bot>\n", "<bot>", "<bot>\n", id="a role's tag"),
    ],
)
def test_the_answer_starts_outside_any_thoughts(folder, new_turn, answer_lead, expected):
    (folder / "chat_template.jinja").write_text(template(new_turn, answer_lead))
    assert load_tokenizer(str(folder)).chat.closing == f"</s><s>assistant{expected}"


@pytest.mark.parametrize(("system_end", "turns"), [("", 3), ("[/SYSTEM]", 1), ("{{ '\n\n' }}", 1)])
def test_solved_rows_leave_no_turn_malformed(folder, system_end, turns):
    (folder / "chat_template.jinja").write_text(template("=", "=", system_end))
    encoder = make_encoder(load_tokenizer(str(folder)), "chat", RECIPES["default"])
    *solved, asked = load_task(colour_rows(3)).unsplit
    chat, text = encoder.wording.chat, write_out(encoder, None, solved, asked).text
    whole = chat.opening + text + encoder.wording.texts(asked)[0][0].removeprefix(chat.opening)
    assert whole.count("<s>user=") == whole.count("<s>user=Context") == turns
    assert whole.count("<s>assistant") == turns
    assert all(f"Answer: {row.answers[0]}" in text for row in solved)


def test_a_template_that_lies_with_the_image_processor_is_read(other_model, tmp_path):
    folder = shutil.copytree(other_model("mistral3").identity.name, tmp_path / "model")
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template("=", "=")}))
    assert load_tokenizer(str(folder)).likely.layouts == ("chat",)


def end_also_at(folder, token):
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [token, 1]}))


def test_an_end_of_turn_in_the_generation_config_marks_a_chat_model(folder):
    (folder / "chat_template.jinja").write_text(template("=", "=").replace("</s>", "<pad>"))
    assert load_tokenizer(str(folder)).likely.layouts == ("completion", "chat")
    end_also_at(folder, AutoTokenizer.from_pretrained(folder).pad_token_id)
    assert load_tokenizer(str(folder)).likely.layouts == ("chat",)


@pytest.mark.parametrize("engine", ["fast", "transformers"])
def test_each_end_token_ends_an_answer_in_any_layout(folder, engine, monkeypatch):
    before, written = load_model(folder, engine=engine), []
    real = before.write
    monkeypatch.setattr(before, "write", lambda *a: written.extend(real(*a)) or written)
    ask("What colour?", model=before)
    tokens = written[0].tokens
    assert len(tokens) > 3
    assert tokens[2] not in tokens[:2]
    end_also_at(folder, tokens[2])
    after = load_model(folder, engine=engine)
    assert ask("What colour?", model=after) == after.tokenizer.decode(tokens[:2])
    # Studies then redo their jobs, and prompts are still accepted.
    assert (after.configuration != before.configuration, after.identity) == (True, before.identity)


@pytest.mark.parametrize(("stated", "ends"), [([1, 0], (0,)), (40, ())])
def test_a_configs_end_token_counts_unless_it_is_an_ordinary_word(folder, stated, ends):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": stated}))
    assert load_tokenizer(str(folder)).other_ends == ends
