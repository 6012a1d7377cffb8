"""A `transformers` tokenizer, with what its kind of model needs around a text."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from promptgraft.backbones.chat import chat_frame
from promptgraft.text.tokens import LOST, ChatFrame, Likely, Tokenized, Tokens

_SENTINEL = "<extra_id_0>"
_MARKER = re.compile(r"<.+>|\[.+\]")

_T5_SIZES = ("small", "base", "large", "3b", "11b")
_KNOWN_LAYOUTS = {
    **{f"{owner}t5-{size}": "t5" for owner in ("google-t5/", "") for size in _T5_SIZES},
    **{f"google/flan-t5-{size}": "lettered" for size in ("small", "base", "large", "xl", "xxl")},
    **{f"huggingfacetb/smollm2-{size}-instruct": "chat" for size in ("135m", "360m")},
}


def stated_positions(config: Any) -> int:
    """0 or less where there is no limit. A model that also reads images has it one level down."""
    text = config if config.is_encoder_decoder else config.get_text_config()
    return getattr(text, "max_position_embeddings", None) or 0


class EncoderText:
    """For an encoder-decoder model."""

    fixed_layout = "paper"
    answer_lead = ""
    longest_input = 4096  # T5's position bias alone is heads x tokens x tokens.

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
        return self._text(tokens, special, tidy, unknown).strip()

    def _text(self, tokens: Sequence[int], special: bool, tidy: bool, unknown: bool) -> str:
        if unknown and (lost := self._tokenizer.unk_token_id) in tokens:
            others = set(self._tokenizer.all_special_ids) - {lost}
            kept = self._text([token for token in tokens if token not in others], True, tidy, False)
            return kept.replace(self._tokenizer.unk_token, LOST)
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

    def __init__(self, tokenizer: Any, config: Any, hub_id: str | None, ends: Tokens = ()) -> None:
        super().__init__(tokenizer, config, hub_id, ends)
        self.choice_marker, self.input_end = "\n-", ()
        # An answer must have the tokens that it would have after the cue. Some tokenizers add
        # the space between them by themselves.
        cue, word, both = (part.ids for part in self.tokenize(["Answer:", "a", "Answer: a"]))
        self.answer_lead = "" if cue + word == both else " "

    def decode(
        self,
        tokens: Sequence[int],
        *,
        special: bool = False,
        tidy: bool = False,
        unknown: bool = False,
    ) -> str:
        text = self._text(tokens, special, tidy, unknown)
        return (text if special else text.partition("\n")[0]).strip()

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
