import hashlib
import os
import shutil
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from tiny import FAST, yes_no_rows

from promptgraft import InputError, evaluate, load_prompt, train
from promptgraft.prompts.prompt import tensor_digest


def test_the_file_carries_the_whole_record(tiny, colours, tmp_path):
    first = train(colours, model=tiny, recipe="paper", settings=FAST).prompt
    path = tmp_path / "second.safetensors"
    made = train(yes_no_rows(20), path, source=first, model=tiny, recipe="paper", settings=FAST)
    loaded = load_prompt(path)
    assert loaded.provenance == made.prompt.provenance
    assert loaded.provenance.backbone == tiny.identity
    assert (loaded.provenance.recipe, loaded.provenance.task.labels) == ("paper", ("True", "False"))
    (parent,) = loaded.provenance.lineage
    assert (parent.name, parent.digest) == ("colours", tensor_digest(first.tensor))
    assert torch.equal(loaded.tensor, made.prompt.tensor)
    assert torch.equal(loaded.start, first.tensor)
    assert torch.equal(loaded.optimizer.exp_avg_sq, made.prompt.optimizer.exp_avg_sq)
    assert loaded.seen_rows > first.seen_rows


RELOAD = """
import sys, promptgraft
from promptgraft.prompts.prompt import tensor_digest
data, path, predictions = sys.argv[1:]
promptgraft.evaluate(data, path, predictions=predictions, device="cpu")
settings = {"steps": 1, "max_answer_tokens": 4, "few_rows": None}
start = promptgraft.train(data, source=path, settings=settings)
print(tensor_digest(promptgraft.load_prompt(path).tensor), start.history[0].loss)
"""


def test_a_new_process_gets_the_same_tensor_loss_and_answers(tiny, colours, tmp_path):
    path = tmp_path / "p.safetensors"
    made = train(colours, path, model=tiny, settings=FAST)
    evaluate(colours, made.prompt, model=tiny, predictions=tmp_path / "here.jsonl")
    command = [sys.executable, "-c", RELOAD, colours, path, tmp_path / "there.jsonl"]
    digest, loss = subprocess.check_output(command, text=True).split()
    assert digest == tensor_digest(made.prompt.tensor)
    assert float(loss) == pytest.approx(min(point.loss for point in made.history[1:]), rel=1e-6)
    assert (tmp_path / "there.jsonl").read_text() == (tmp_path / "here.jsonl").read_text()


def test_a_backbone_is_known_by_its_weights(tiny_folder, other_folder, colours, tmp_path):
    prompt = train(colours, model=tiny_folder, settings=FAST).prompt
    with pytest.raises(InputError, match=f"trained for .*{tiny_folder.name}, not"):
        evaluate(colours, prompt, model=other_folder)
    moved = shutil.copytree(tiny_folder, tmp_path / "moved")
    assert evaluate(colours, prompt, model=moved).n == 4


def test_a_checkpoint_cannot_name_its_backbone(tiny, colours, tmp_path):
    torch.save({"model": torch.ones(2, 32)}, tmp_path / "fits.pkl")
    result = evaluate(colours, tmp_path / "fits.pkl", model=tiny, settings=FAST).results[0]
    assert "does not name its backbone" in result.warnings[0]
    torch.save({"model": torch.ones(2, 768)}, tmp_path / "wide.pkl")
    with pytest.raises(InputError, match=r"768 wide.*32 wide"):
        evaluate(colours, tmp_path / "wide.pkl", model=tiny)


def test_pickled_code_is_refused_and_never_runs(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": torch.ones(2, 32), "extra": MakesAFolder()}, tmp_path / "code.pkl")
    with pytest.raises(InputError, match="never run"):
        load_prompt(tmp_path / "code.pkl")
    assert not (tmp_path / "ran").exists()


def saved(tensor, version="1"):
    tensors = {"prompt": tensor, "seen_rows": torch.zeros(0, dtype=torch.int64)}
    digest = hashlib.sha256(tensor.numpy().tobytes()).hexdigest()
    metadata = {"format": "promptgraft", "format_version": version, "digest": digest}
    return safetensors.torch.save(tensors, metadata)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        (saved(torch.ones(2, 4))[:-3], "damaged"),
        (saved(torch.ones(2, 4), version="4"), "format version 4, newer"),
        (saved(torch.ones(4)), "a matrix of finite numbers"),
        (saved(torch.full((2, 4), torch.nan)), "a matrix of finite numbers"),
        (safetensors.torch.save({"weight": torch.ones(2)}), "not a promptgraft prompt"),
    ],
    ids=["empty", "cut", "newer", "vector", "nan", "foreign"],
)
def test_bad_prompt_files(tmp_path, content, message):
    (tmp_path / "p.safetensors").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_prompt(tmp_path / "p.safetensors")
