"""Which layouts a model was trained on, from facts about it and never from a part of its name."""

from typing import Any

from promptgraft.text.tokens import ChatFrame, Likely, Tokens

_T5_SIZES = ("small", "base", "large", "3b", "11b")
_KNOWN = {
    **{f"{owner}t5-{size}": "t5" for owner in ("google-t5/", "") for size in _T5_SIZES},
    **{f"google/flan-t5-{size}": "lettered" for size in ("small", "base", "large", "xl", "xxl")},
    **{f"huggingfacetb/smollm2-{size}-instruct": "chat" for size in ("135m", "360m")},
}


def likely_layouts(hub_id: str | None, config: Any, chat: ChatFrame | str, ends: Tokens) -> Likely:
    if (known := _KNOWN.get((hub_id or "").casefold())) and not (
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
