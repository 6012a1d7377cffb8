"""Read a tokenizer's chat template into the text around one question."""

import re
from contextlib import suppress
from typing import Any

from promptgraft.text.tokens import ChatFrame

_SYSTEM, _USER, _ANSWER = "\ue000system\ue000", "\ue000user\ue000", "\ue000answer\ue000"
_THOUGHT = "\ue000thought\ue000"
_THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking")  # Templates differ in this name.
_LAST_TAG = re.compile(r"<([\w:]+)>\s*\Z")
_USUAL_SYSTEM = "You are a helpful assistant."
# Some templates print today's date, which would give a prompt another text tomorrow.
_FIXED_DAY = "{% macro strftime_now(format) %}01 Jan 2025{% endmacro %}"


def chat_frame(tokenizer: Any) -> ChatFrame | str:
    """Or why there is none. The prompt stands at the end of the system turn. From there plain
    text can go on with an instruction, or close the turn and give earlier ones."""
    if not tokenizer.chat_template:
        return "its tokenizer has no chat template"
    try:
        asked = _render(tokenizer, ("user", _USER))
        answered = _render(tokenizer, ("user", _USER), ("assistant", _ANSWER))
        again = _render(tokenizer, ("user", _USER), ("assistant", _ANSWER), ("user", _USER))
    except Exception as error:  # A template is a program, and can raise anything.
        return f"its chat template fails ({type(error).__name__}: {str(error)[:200]})"
    if asked.count(_USER) != 1:
        return "its chat template does not show the user's message exactly once"
    head, _, closing = asked.partition(_USER)
    closing = _up_to_answer(tokenizer, closing, again.partition(_USER)[2].partition(_ANSWER)[0])
    opening, before = _around_prompt(tokenizer, head)
    ending = answered.partition(_ANSWER)[2].lstrip()
    added = tokenizer.get_added_vocab()
    ends = [token for token in added if token.strip() and ending.startswith(token)]
    end_token = added[max(ends, key=len)] if ends else None
    between = again.partition(_ANSWER)[2].partition(_USER)[0]
    return ChatFrame(opening, before, closing, end_token, between)


def _up_to_answer(tokenizer: Any, closing: str, earlier: str) -> str:
    """The text from the user's words to the answer's first word. `closing` is where the template
    lets the model go on, and `earlier` is what it puts before an answer of an earlier turn."""
    if earlier.startswith(closing):  # gpt-oss leaves the model to finish its turn's header.
        return earlier if earlier.removeprefix(closing).strip() else closing
    # It adds something for a new turn. If that opens the model's thoughts, they are left empty.
    with suppress(Exception):
        thought = dict.fromkeys(_THOUGHT_KEYS, _THOUGHT)
        turn = _render(tokenizer, ("user", _USER), ("assistant", _ANSWER), **thought)
        lead, shown, close = turn.partition(_USER)[2].partition(_ANSWER)[0].partition(_THOUGHT)
        if shown and lead.rstrip() == closing.rstrip():
            return lead + close
    # Some templates never show thoughts, and so not how they end.
    if (tag := _LAST_TAG.search(closing)) and tag[0].rstrip() not in earlier:
        return f"{closing}\n</{tag[1]}>\n\n"
    return closing


def _around_prompt(tokenizer: Any, head: str) -> tuple[str, str]:
    """Split the text before the user's words at the prompt's place."""
    try:
        with_system = _render(tokenizer, ("system", _SYSTEM), ("user", _USER)).partition(_USER)[0]
    except Exception:  # As Gemma 2's does. Its instructions open the user's turn.
        return head, ""
    if with_system.count(_SYSTEM) != 1:
        return head, ""
    lead, _, before = with_system.partition(_SYSTEM)
    if not before.strip():  # The template itself puts the instruction into the user's turn.
        return head, ""
    if re.fullmatch(f"{re.escape(lead)}.*{re.escape(before)}", head, re.DOTALL):
        return head.removesuffix(before), before  # It writes a system turn of its own.
    return lead + _USUAL_SYSTEM, before


def _render(tokenizer: Any, *turns: tuple[str, str], **of_last: str) -> str:
    messages = [{"role": role, "content": content} for role, content in turns]
    messages[-1] |= of_last
    text: str = tokenizer.apply_chat_template(
        messages,
        tokenize=False,
        add_generation_prompt=turns[-1][0] == "user",
        enable_thinking=False,  # Or Qwen 3 reasons aloud before it answers.
        chat_template=_FIXED_DAY + tokenizer.get_chat_template(),
    )
    return text
