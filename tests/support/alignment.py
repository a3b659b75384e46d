"""Following validate-sd's advice to align, and judging the result with torch."""

import shlex

import torch
from transformers import AutoModelForCausalLM

from tests.support.checkpoints import load_tensors
from tests.support.pairs import pair_flags

MATRICES = ("model.embed_tokens.weight", "lm_head.weight")


def follow_advice(cli_json, target, draft, *flags):
    """Run the command that validate-sd prints. Returns the new folder and the next validation."""
    before = cli_json("validate-sd", *pair_flags(target, draft), *flags)
    assert before.exit_code == 1
    command = before.json["align_command"]
    assert command in [finding["hint"] for finding in before.json["findings"]]
    converted = cli_json(*shlex.split(command)[1:])
    assert converted.exit_code == 0, converted.out
    aligned = draft.with_name(f"{draft.name}-aligned")
    return aligned, cli_json("validate-sd", *pair_flags(target, aligned), *flags)


def logits(folder, ids):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0]


def assert_resized(draft, aligned, rows, real):
    before, after = load_tensors(draft), load_tensors(aligned)
    before.setdefault("lm_head.weight", before["model.embed_tokens.weight"])
    assert before.keys() == after.keys()
    for name, tensor in before.items():
        assert torch.equal(after[name][: len(tensor)], tensor[:rows])
    for name in MATRICES:
        assert len(after[name]) == rows
        new = after[name][len(before[name]) :].double()
        mean = before[name][:real].double().mean(0)
        assert torch.allclose(new, mean.expand_as(new), rtol=2**-7, atol=1e-9)
    ids = [3, 100, real - 1, 7]
    old, new = logits(draft, ids), logits(aligned, ids)
    assert torch.equal(old[:, :real], new[:, :real])
    assert (new.argmax(1) < old.shape[1]).all()  # a new row never wins
