"""Which sizes a config can grow to."""

import pytest

from draftdock.families import Shapes, registry
from draftdock.families.config import read_config
from draftdock.families.fitting import layer_places, size_obstacles
from tests.support.checkpoints import config

KINDS = {"S": "sliding_attention", "F": "full_attention"}


def read(raw):
    architecture = registry.find_architecture(raw)
    return read_config(raw, architecture), architecture


@pytest.mark.parametrize(
    ("shapes", "keys"),
    [
        ((2048, 8192, 32, 32, 8, 64), []),
        ((2048, 8192, 16, 32, 8, 64), ["num_hidden_layers"]),
        ((4096, 14336, 32, 32, 8, 128), ["head_dim"]),
        ((1024, 8192, 32, 16, 8, 64), []),
        ((640, 8192, 32, 10, 5, 64), ["num_key_value_heads"]),
    ],
)
def test_the_sizes_that_smollm2_135m_fits_into(shapes, keys):
    found = size_obstacles(*read(config(576, 1536, 30, 9, 3)), Shapes(*shapes))
    assert [obstacle.key for obstacle in found] == keys


@pytest.mark.parametrize(
    ("ours", "theirs", "places"),
    [
        ("SF|", "SSFSF|", [0, 2]),
        ("SF|", "SSF|SF", [0, 2]),
        ("SF|SF", "SFSF|SSF", [2, 3, 4, 6]),
        ("SFS|F", "SFSF|F", None),  # a new layer would give the last one its keys
        ("SSF|", "SFF|", None),
    ],
)
def test_layers_keep_their_kind_and_the_keys_that_they_share(ours, theirs, places):
    def gemma4(pattern):
        kinds = [KINDS[letter] for letter in pattern.replace("|", "")]
        keys = {"num_hidden_layers": len(kinds), "num_kv_shared_layers": pattern[::-1].index("|")}
        return read({"model_type": "gemma4_text", "layer_types": kinds, **keys})[0]

    assert layer_places(gemma4(ours), gemma4(theirs)) == places
