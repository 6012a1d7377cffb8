"""A `transformers` tokenizer, with what its kind of model needs around a text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from promptgraft.text.tokens import LOST, ChatFrame, Likely, Tokenized, Tokens

_SENTINEL = "<extra_id_0>"
_MARKER = re.compile(r"<.+>|\[.+\]")

_T5_SIZES = ("small", "base", "large", "3b", "11b")
_KNOWN_LAYOUTS = {
    **{f"{owner}t5-{size}": "t5" for owner in ("google-t5/", "") for size in _T5_SIZES},
    **{f"google/flan-t5-{size}": "lettered" for size in ("small", "base", "large", "xl", "xxl")},
    **{f"huggingfacetb/smollm2-{size}-instruct": "chat" for size in ("135m", "360m")},
}

_SYSTEM, _USER, _ANSWER = "\ue000system\ue000", "\ue000user\ue000", "\ue000answer\ue000"
_THOUGHT = "\ue000thought\ue000"
_THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking")  # Templates differ in this name.
_LAST_TAG = re.compile(r"<([\w:]+)>\s*\Z")
_USUAL_SYSTEM = "You are a helpful assistant."
# Some templates print today's date, which would give a prompt another text tomorrow.
_FIXED_DAY = "{% macro strftime_now(format) %}01 Jan 2025{% endmacro %}"


def stated_positions(config: Any) -> int:
    """0 or less where there is no limit. A model that also reads images has it one level down."""
    text = config if config.is_encoder_decoder else config.get_text_config()
    return getattr(text, "max_position_embeddings", None) or 0


class EncoderText:
    """For an encoder-decoder model."""

    fixed_layout = "paper"
    answer_lead = ""
    longest_input = 4096  # T5's position bias alone is heads x tokens x tokens.
    _ends_at_line = False

    def __init__(self, tokenizer: Any, config: Any, hub_id: str | None, ends: Tokens = ()) -> None:
        """`ends` are the tokens at which the model's own files stop an answer."""
        self._tokenizer = tokenizer
        # A chat's markers and the likes of <think> are often not listed as special.
        markers = [token for token in tokenizer.get_added_vocab() if _MARKER.fullmatch(token)]
        self.special_tokens: Sequence[str] = [
            *dict.fromkeys(tokenizer.all_special_tokens + markers)
        ]
        self.end_token: int = tokenizer.eos_token_id
        self.other_ends = tuple(sorted({*ends} - {self.end_token}))
        stated = stated_positions(config)
        self.positions = min(stated, self.longest_input) if stated > 0 else self.longest_input
        self.chat: ChatFrame | str = (
            "it is an encoder-decoder model" if config.is_encoder_decoder else chat_frame(tokenizer)
        )
        self.likely = likely_layouts(hub_id, config, self.chat, (self.end_token, *ends))
        self.choice_marker = _SENTINEL if _SENTINEL in self.special_tokens else "|"
        # What the tokenizer itself puts around a text, such as BART's <s> and </s>.
        framed = tokenizer("a", return_special_tokens_mask=True)
        text = [i for i, added in enumerate(framed["special_tokens_mask"]) if not added]
        self.input_start: Tokens = tuple(framed["input_ids"][: text[0]])
        self.input_end: Tokens = tuple(framed["input_ids"][text[-1] + 1 :]) or (self.end_token,)

    def tokenize(self, texts: Sequence[str]) -> list[Tokenized]:
        if not texts:
            return []
        batch = self._tokenizer(
            list(texts),
            add_special_tokens=False,
            return_offsets_mapping=True,
            return_attention_mask=False,
            verbose=False,  # Long inputs are cut later, by the context alone.
        )
        return list(map(Tokenized, batch["input_ids"], batch["offset_mapping"]))

    def decode(
        self,
        tokens: Sequence[int],
        *,
        special: bool = False,
        tidy: bool = False,
        unknown: bool = False,
    ) -> str:
        if unknown and (lost := self._tokenizer.unk_token_id) in tokens:
            others = set(self._tokenizer.all_special_ids) - {lost}
            kept = self._text([token for token in tokens if token not in others], True, tidy)
            text = kept.replace(self._tokenizer.unk_token, LOST)
        else:
            text = self._text(tokens, special, tidy)
        return (text.partition("\n")[0] if self._ends_at_line and not special else text).strip()

    def _text(self, tokens: Sequence[int], special: bool, tidy: bool) -> str:
        # Left unset, the clean-up would depend on the model's files.
        text: str = self._tokenizer.decode(
            list(tokens), skip_special_tokens=not special, clean_up_tokenization_spaces=tidy
        )
        return text


class CausalText(EncoderText):
    """For a decoder-only model, which writes its answer after a cue.

    Training ends an answer with the end token. An untrained model starts a new line instead, so
    that ends an answer too: otherwise the no-prompt baseline would score near zero.
    """

    fixed_layout = "completion"
    longest_input = 16_384
    _ends_at_line = True

    def __init__(self, tokenizer: Any, config: Any, hub_id: str | None, ends: Tokens = ()) -> None:
        super().__init__(tokenizer, config, hub_id, ends)
        self.choice_marker, self.input_end = "\n-", ()
        # An answer must have the tokens that it would have after the cue. Some tokenizers add
        # the space between them by themselves.
        cue, word, both = (part.ids for part in self.tokenize(["Answer:", "a", "Answer: a"]))
        self.answer_lead = "" if cue + word == both else " "

    @cached_property
    def stop_tokens(self) -> list[int]:
        texts = self._tokenizer.batch_decode([[token] for token in range(len(self._tokenizer))])
        lines = [token for token, text in enumerate(texts) if "\n" in text]
        return [self.end_token, *self.other_ends, *lines]


def likely_layouts(hub_id: str | None, config: Any, chat: ChatFrame | str, ends: Tokens) -> Likely:
    """Which layouts a model was trained on, from facts about it and never a part of its name."""
    if (known := _KNOWN_LAYOUTS.get((hub_id or "").casefold())) and not (
        known == "chat" and isinstance(chat, str)
    ):
        return Likely((known,), ())
    if config.is_encoder_decoder:
        # Flan-T5 copied the original's list of tasks, but has gated blocks as T5 1.1 does.
        tasks = getattr(config, "task_specific_params", None) or {}
        if "translation_en_to_de" in tasks and getattr(config, "feed_forward_proj", "") == "relu":
            return Likely(("t5",), ())
        return Likely(("paper", "lettered", "t5"), ())
    if isinstance(chat, str):
        return Likely(("completion",), ("lettered",))
    # Base models often ship a chat template too, but do not stop at the end of its turns.
    if chat.end_token in ends:
        return Likely(("chat",), ("lettered",))
    return Likely(("completion", "chat"), ("lettered",))


def chat_frame(tokenizer: Any) -> ChatFrame | str:
    """A chat template's text around one question, or why there is none.

    The prompt stands at the end of the system turn. From there plain text can go on with an
    instruction, or close the turn and give earlier ones.
    """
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
