"""Checkpoints such as T5 1.1 and mT5 come with `spiece.model` and no `tokenizer.json`."""

import shutil

import sentencepiece
from huggingface_hub import hf_hub_download

from promptgraft.backbones.loading import load_tokenizer

MODEL = "google-t5/t5-small"
TEXTS = ["question: Who rang at 5 o'clock?", "context: The café's baker, Zoë, rang twice."]


def test_a_folder_with_only_spiece_model(tmp_path):
    for name in ("config.json", "spiece.model"):
        shutil.copy(hf_hub_download(MODEL, name), tmp_path)
    converted, usual = load_tokenizer(str(tmp_path)), load_tokenizer(MODEL)
    original = sentencepiece.SentencePieceProcessor(str(tmp_path / "spiece.model"))
    assert [list(text.ids) for text in converted.tokenize(TEXTS)] == original.encode(TEXTS)
    marked = [*TEXTS, "choice: <extra_id_0> a door <extra_id_0> a pen"]
    assert converted.tokenize(marked) == usual.tokenize(marked)
    assert (converted.choice_marker, converted.input_end) == (usual.choice_marker, usual.input_end)
