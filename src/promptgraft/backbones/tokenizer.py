"""A `transformers` tokenizer, with the input text that suits its kind of model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from promptgraft.data.encoding import Tokenized, Tokens

_SENTINEL = "<extra_id_0>"


class EncoderText:
    """For an encoder-decoder model. On T5 it is the paper's input text."""

    template = "question: {question}[ answer: {candidate}][ choice: {choices}][ context: {context}]"
    answer_lead = ""
    longest_input = 4096  # T5's position bias alone is heads x tokens x tokens.

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.special_tokens: Sequence[str] = tokenizer.all_special_tokens
        self.end_token: int = tokenizer.eos_token_id
        self.choice_marker = _SENTINEL if _SENTINEL in self.special_tokens else "|"
        # What the tokenizer itself puts around a text, such as BART's <s> and </s>.
        framed = tokenizer("a", return_special_tokens_mask=True)
        text = [i for i, added in enumerate(framed["special_tokens_mask"]) if not added]
        self.input_start: Tokens = tuple(framed["input_ids"][: text[0]])
        self.input_end: Tokens = tuple(framed["input_ids"][text[-1] + 1 :]) or (self.end_token,)

    def tokenize(self, texts: Sequence[str]) -> list[Tokenized]:
        batch = self._tokenizer(
            list(texts),
            add_special_tokens=False,
            return_offsets_mapping=True,
            return_attention_mask=False,
            verbose=False,  # Long inputs are cut later, by the context alone.
        )
        return list(map(Tokenized, batch["input_ids"], batch["offset_mapping"]))

    def decode(self, tokens: Sequence[int], *, special: bool = False, tidy: bool = False) -> str:
        return self._text(tokens, special, tidy).strip()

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

    template = (
        "[Context: {context}\n]Question: {question}[\nProposed answer: {candidate}]"
        "[\nChoices:{choices}]\nAnswer:"
    )
    longest_input = 16_384

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer)
        self.choice_marker, self.input_end = "\n-", ()
        # An answer must have the tokens that it would have after the cue. Some tokenizers add
        # the space between them by themselves.
        cue, word, both = (part.ids for part in self.tokenize(["Answer:", "a", "Answer: a"]))
        self.answer_lead = "" if cue + word == both else " "

    def decode(self, tokens: Sequence[int], *, special: bool = False, tidy: bool = False) -> str:
        text = self._text(tokens, special, tidy)
        return (text if special else text.partition("\n")[0]).strip()

    @cached_property
    def stop_tokens(self) -> list[int]:
        texts = self._tokenizer.batch_decode([[token] for token in range(len(self._tokenizer))])
        return [self.end_token, *(token for token, text in enumerate(texts) if "\n" in text)]
