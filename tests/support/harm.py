"""Harmful changes to a Llama checkpoint that leave every shape as it was."""

from collections.abc import Callable
from typing import NamedTuple

import torch

EMBEDDING, HEAD, NORM = "model.embed_tokens.weight", "lm_head.weight", "model.norm.weight"
Q, K, V, OUT = (f"self_attn.{letter}_proj" for letter in "qkvo")
GATE, UP, DOWN = (f"mlp.{word}_proj" for word in ("gate", "up", "down"))
NORMS = ("input_layernorm", "post_attention_layernorm")


class Harm(NamedTuple):
    where: int | str  # the first layer that it changes, "embedding" or "head"
    names: str  # part of a tensor's name or a config key that `compare` must give
    apply: Callable[[dict, dict], object]  # to the tensors, whose head is untied, and the config


def harms(config):
    """Each kind of harm by its name, for a model with this config."""
    depth, heads = config["num_hidden_layers"], config["num_attention_heads"]
    size, middle = config["hidden_size"] // heads, depth // 2
    every, last = range(depth), depth - 1

    def name(layer, module):
        return f"model.layers.{layer}.{module}.weight"

    def each(layers, modules, change):
        names = [name(layer, module) for layer in layers for module in modules]
        return Harm(layers[0], modules[0], lambda t, c: t.update({n: change(t[n]) for n in names}))

    def swap(layers, one, other):
        def apply(tensors, config):
            for a, b in ((name(layer, one), name(layer, other)) for layer in layers):
                tensors[a], tensors[b] = tensors[b], tensors[a]

        return Harm(layers[0], one, apply)

    def reorder(order):
        def apply(tensors, config):
            before = dict(tensors)
            for new, old in enumerate(order):
                for module in (Q, K, V, OUT, GATE, UP, DOWN, *NORMS):
                    tensors[name(new, module)] = before[name(old, module)]

        return Harm(next(new for new, old in enumerate(order) if new != old), Q, apply)

    def one(where, key, change):
        return Harm(where, key, lambda t, c: t.update({key: change(t[key])}))

    def setting(named, **keys):
        return Harm(0, named, lambda tensors, config: config.update(keys))

    def interleaved(w):
        return w.view(-1, 2, size // 2, w.shape[1]).transpose(1, 2).reshape(w.shape)

    def random(w):
        return torch.randn(w.shape, generator=torch.Generator().manual_seed(0)) * w.std()

    def without(rows):
        return lambda w: w.index_fill(0, torch.arange(len(w))[rows], 0)

    def in_three_bits(w):
        step = w.abs().amax(1, keepdim=True) / 3
        return (w / step).round() * step

    scaling = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0}
    scaling |= {"high_freq_factor": 4.0}
    scaling["original_max_position_embeddings"] = config["max_position_embeddings"] // 4
    return {
        "q and k in Meta's order": each(every, (Q, K), interleaved),
        "q and k in Meta's order, one layer": each([middle], (Q, K), interleaved),
        "query heads rotated": each(every, (Q,), lambda w: w.roll(size, 0)),
        "KV heads rotated": each(every, (K, V), lambda w: w.roll(size, 0)),
        "k and v swapped": swap(every, K, V),
        "gate and up swapped": swap(every, GATE, UP),
        "gate and up swapped, one layer": swap([last], GATE, UP),
        "the two norms swapped": swap(every, *NORMS),
        "one o_proj transposed": each([middle], (OUT,), lambda w: w.T),
        "layers in the order of their names": reorder(
            sorted(every, key=str) if depth > 10 else every[::-1]
        ),
        "two layers swapped": reorder(
            [*every[: middle - 1], middle, middle - 1, *every[middle + 1 :]]
        ),
        "one layer twice": reorder([*every[:last], last - 1]),
        "one MLP at random": each([middle], (GATE, UP, DOWN), random),
        "one down_proj zeroed": each([middle], (DOWN,), torch.zeros_like),
        "half of one up_proj zeroed": each([last], (UP,), without(slice(None, None, 2))),
        "shards joined in the wrong order": each(
            every, (DOWN,), lambda w: w.roll(w.shape[1] // 2, 1)
        ),
        "norms stored plus one": each(every, NORMS, lambda w: w + 1),
        "one scale lost": each([middle], (V,), lambda w: w * 64),
        "one matrix 10% too large": each([last], (DOWN,), lambda w: w * 1.1),
        "MLPs in three bits": each(every, (GATE, UP, DOWN), in_three_bits),
        "one NaN": each(
            [middle],
            (UP,),
            lambda w: w.flatten().index_fill(0, torch.tensor(5), torch.nan).view(w.shape),
        ),
        "embedding off by one row": one("embedding", EMBEDDING, lambda w: w.roll(1, 0)),
        "one embedding row zeroed": one("embedding", EMBEDDING, without(slice(200, 201))),
        "a random head": one("head", HEAD, random),
        "head off by one row": one("head", HEAD, lambda w: w.roll(1, 0)),
        "the last norm reset": one("head", NORM, lambda w: torch.ones_like(w)),
        "a wrong RoPE theta": setting("rope_theta", rope_theta=500.0, rope_parameters=None),
        "a stray RoPE scaling": setting("rope_type", rope_scaling=scaling, rope_parameters=None),
        "another activation": setting("hidden_act", hidden_act="gelu"),
    }
