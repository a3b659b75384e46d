"""Seeded growths of tiny models, judged by transformers' logits and the safetensors reader."""

import random

import torch

import draftdock
from tests.support.architectures import load_model, tiny_config, tiny_model
from tests.support.checkpoints import load_tensors
from tests.support.models import logits, save

DENSE = (
    *("llama", "mistral", "ministral3", "qwen2", "qwen3", "gemma2", "gemma3_text", "gemma4_text"),
    *("gemma4_edge", "gemma4_unified_text", "gemma3", "gemma4", "gemma4_unified", "mistral3"),
)
SLIDING, FULL = "sliding_attention", "full_attention"


def draw(variant, seed):
    """The keys of a small model, and those of a larger one. Either may be tied."""
    chance = random.Random(f"{variant} {seed}")
    text = tiny_config(variant).get_text_config()
    small = {"rms_norm_eps": 0.01}  # so large that a wrong treatment of it shows
    if variant in ("llama", "qwen3", "gemma2") and chance.random() < 0.5:
        small |= {"attention_bias": True} | ({"mlp_bias": True} if variant == "llama" else {})
    heads, kv_heads = chance.choice([(4, 2), (4, 4), (8, 2), (6, 3), (8, 4), (12, 2), (10, 5)])
    large = small | {"num_attention_heads": heads, "num_key_value_heads": kv_heads}
    widths = [width for width in (32, 40, 48, 60, 72, 80, 128) if width % heads == 0]
    large["hidden_size"] = chance.choice(widths)
    large["intermediate_size"] = chance.choice([48, 49, 96])
    large["vocab_size"] = chance.choice([320, 321, 384])
    more = chance.choice([0, 1, 2])
    large["num_hidden_layers"] = text.num_hidden_layers + more
    if variant.startswith(("gemma3", "gemma4")):
        large["layer_types"] = [SLIDING] * more + text.layer_types
    if variant in ("gemma4_edge", "gemma4"):
        large["vocab_size_per_layer_input"] = large["vocab_size"]
        if chance.random() < 0.5:
            large["layer_types"] = [*large["layer_types"], FULL]
            large |= {"num_hidden_layers": len(large["layer_types"]), "num_kv_shared_layers": 3}
    if variant in ("gemma4_text", "gemma4_unified_text"):
        large["num_global_key_value_heads"] = chance.choice([1, 2])
    small["tied"] = chance.random() < 0.5
    large["tied"] = small["tied"] and chance.random() < 0.5
    return small, large


def headers(folder):
    return {name: (tensor.dtype, tensor.shape) for name, tensor in load_tensors(folder).items()}


def assert_same_function(source, output, tolerance):
    """The source's logits, and new rows that are never the best."""
    expected, actual = (logits(load_model(each, torch.float32)) for each in (source, output))
    rows = expected.shape[-1]
    assert (actual[..., :rows] - expected).norm() <= tolerance * expected.norm()
    assert (actual.argmax(-1) < rows).all()


def check_growth(variant, seed, folder):
    """Fit in float32, where rounding hides no mistake, or in bfloat16 for every third seed."""
    small, large = draw(variant, seed)
    dtype = torch.float32 if seed % 3 else torch.bfloat16
    source = save(tiny_model(variant, **small), folder / "source")
    reference = save(tiny_model(variant, dtype=dtype, seed=1, **large), folder / "reference")
    output = folder / "output"
    # With one tensor a shard, every padded tensor ends a file.
    shard_size = 1 if seed % 3 == 2 else 20_000
    report = draftdock.convert(source, output, reference=reference, max_shard_size=shard_size)
    assert report.verdict == "pass", report.findings
    assert headers(output) == headers(reference)
    wider = large["hidden_size"] > 32
    assert any(finding.code == "REF031" for finding in report.findings) == wider
    assert_same_function(source, output, 0.05 if wider and dtype == torch.bfloat16 else 1e-4)
    (output / "draftdock-manifest.json").unlink()
    found = draftdock.inspect_checkpoint(output, deep=True).findings
    assert not [finding for finding in found if finding.code.startswith("CKP03")], found
