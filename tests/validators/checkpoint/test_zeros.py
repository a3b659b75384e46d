import struct

import pytest
import torch

from draftdock.model.loading import open_model
from draftdock.validators.checkpoint.zeros import zero_findings
from tests.support.architectures import tiny_model
from tests.support.checkpoints import config, load_tensors, make_checkpoint, save_tensors
from tests.support.models import save

LAYER = "model.layers.1."
LAST_SHARD = "model-00002-of-00002.safetensors"


def zero_bytes(path, share, until=1.0):
    """Overwrite a shard's data from one share of its length to another."""
    data = bytearray(path.read_bytes())
    start = 8 + struct.unpack_from("<Q", data)[0]
    first, last = (start + int((len(data) - start) * each) for each in (share, until))
    data[first:last] = bytes(last - first)
    path.write_bytes(data)


def codes(cli_json, folder):
    """By a scan, and by the few reads that convert makes: the two must agree."""
    result = cli_json("inspect", folder, "--deep")
    scanned = {code for level in ("error", "warning") for code in result.codes(level)}
    assert {finding.code for finding in zero_findings(open_model(folder))} == scanned
    assert result.exit_code == ("CKP034" in scanned)
    return scanned


def changed(folder, change):
    tensors = load_tensors(folder)
    change(tensors)
    save_tensors(folder, tensors)
    return folder


@pytest.mark.parametrize("share", [0, 0.1, 0.25, 0.4, 0.5, 0.75, 0.9, 0.97])
@pytest.mark.parametrize("shard", ["model-00001-of-00002.safetensors", LAST_SHARD])
def test_a_shard_that_is_zeros_from_some_point_on_is_damaged(cli_json, tmp_path, shard, share):
    source = make_checkpoint(tmp_path / "source", config(hidden=256, mlp=200))
    zero_bytes(source / shard, share)
    assert codes(cli_json, source) == {"CKP034"}
    assert cli_json("inspect", source, "--deep").finding("CKP034")["subject"].endswith(shard)


def test_a_hole_in_the_middle_is_damage(cli_json, tmp_path):
    source = make_checkpoint(tmp_path / "source", config(hidden=256, mlp=200), shards=1)
    zero_bytes(source / "model.safetensors", 0.3, 0.7)
    assert codes(cli_json, source) == {"CKP034"}


@pytest.mark.parametrize("name", ["mlp.up_proj", "mlp.down_proj", "self_attn.v_proj"])
def test_a_lone_zero_matrix_is_a_warning(cli_json, source, name):
    changed(source, lambda tensors: tensors[f"{LAYER}{name}.weight"].zero_())
    assert codes(cli_json, source) == {"CKP035"}


@pytest.mark.parametrize("endings", [("model.norm.weight",), ("o_proj.weight", "down_proj.weight")])
def test_zeros_that_leave_no_model_are_reported(cli_json, source, endings):
    changed(source, lambda tensors: [t.zero_() for n, t in tensors.items() if n.endswith(endings)])
    assert codes(cli_json, source) == {"CKP035"}


def test_a_zero_norm_is_fine_where_one_is_added_to_it(cli_json, tmp_path):
    source = save(tiny_model("gemma2"), tmp_path / "source")
    changed(source, lambda tensors: tensors["model.norm.weight"].zero_())
    assert not zero_findings(open_model(source))


def add_nothing(tensors):
    for name in ("self_attn.o_proj", "mlp.down_proj"):
        tensors[f"{LAYER}{name}.weight"].zero_()


def pad_rows_and_columns(tensors):
    for tensor in tensors.values():
        tensor[..., -20:] = 0
        tensor[-4:] = 0


@pytest.mark.parametrize("change", [add_nothing, pad_rows_and_columns])
def test_zeros_by_design_are_fine_wherever_a_shard_ends(cli_json, convert, source, output, change):
    assert codes(cli_json, changed(source, change)) == set()
    convert(source, "--max_shard_size", "1")
    assert codes(cli_json, output) == set()


def test_zero_biases_at_a_shards_end_are_fine(cli_json, tmp_path):
    source = make_checkpoint(tmp_path / "source", config(model_type="qwen2", architectures=[]))

    def clear(tensors):
        tensors |= {n: torch.zeros_like(t) for n, t in tensors.items() if n.endswith(".bias")}
        tensors[f"{LAYER}self_attn.v_proj.weight"][-2:] = 0

    assert codes(cli_json, changed(source, clear)) == set()
