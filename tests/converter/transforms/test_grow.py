"""`convert --reference`."""

import pytest
import torch

from tests.support.adapters import train
from tests.support.architectures import load_model, tiny_model
from tests.support.checkpoints import (
    config,
    edit_json,
    folder_bytes,
    load_tensors,
    make_checkpoint,
    read_json,
    save_tensors,
    write_json,
)
from tests.support.fitting import DENSE, assert_same_function, check_growth, headers
from tests.support.models import logits, save, small_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LARGER = {"hidden": 64, "mlp": 96, "layers": 3, "heads": 8, "kv_heads": 4, "vocab_size": 384}
QUERY = "model.layers.0.self_attn.q_proj.weight"


@pytest.fixture
def lone_config(tmp_path):
    def write(**keys):
        write_json(tmp_path / "reference.json", config(**{"head_dim": 8} | keys))
        return tmp_path / "reference.json"

    return write


def quantize(folder):
    tensors = load_tensors(folder)
    tensors[QUERY] = tensors[QUERY].to(torch.float8_e4m3fn)
    save_tensors(folder, tensors | {f"{QUERY}_scale_inv": torch.full((2, 2), 0.5)})
    settings = {"quant_method": "fp8", "weight_block_size": [16, 16]}
    edit_json(folder / "config.json", quantization_config=settings)
    return folder


@pytest.mark.parametrize(("seed", "variant"), list(enumerate(DENSE)))
def test_a_seeded_growth_has_the_reference_s_headers_and_the_source_s_logits(
    tmp_path, variant, seed
):
    check_growth(variant, seed, tmp_path)


@pytest.mark.parametrize(
    ("variant", "wider"),
    [
        ("mixtral", {"intermediate_size": 56}),
        ("minimax_m2", {"intermediate_size": 56}),
        ("gpt_oss", {"intermediate_size": 96}),
        ("qwen3_moe", {"moe_intermediate_size": 40}),
        ("deepseek_v3", {"moe_intermediate_size": 40, "vocab_size": 330}),
        ("gemma4_experts", {"moe_intermediate_size": 40, "intermediate_size": 56}),
        ("llama4_text", {"intermediate_size": 56, "intermediate_size_mlp": 48}),
        ("mixtral", {}),
    ],
)
def test_experts_are_widened(tmp_path, convert, cli_json, output, variant, wider):
    source = save(tiny_model(variant), tmp_path / "source")
    reference = save(tiny_model(variant, seed=1, **wider), tmp_path / "reference")
    convert(source, "--reference", reference, "--max_shard_size", "9kB")
    assert headers(output) == headers(reference)
    assert_same_function(source, output, 1e-4)
    assert not cli_json("inspect", output, "--deep").codes("warning") & {"CKP034", "CKP035"}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"mlp": 48}, ("intermediate_size", "64", "48")),
        ({"layers": 1}, ("num_hidden_layers", "2", "1")),
        ({"vocab_size": 319}, ("vocab_size", "320", "319")),
        ({"head_dim": 16}, ("head_dim", "8", "16")),
        ({"hidden_act": "gelu"}, ("hidden_act", "silu", "gelu")),
        ({"rope_theta": 10000.0}, ("rope_theta", "500000", "10000")),
        ({"rms_norm_eps": 1e-6}, ("rms_norm_eps", "1e-05", "1e-06")),
        ({"model_type": "qwen2"}, ("model_type", "llama", "qwen2")),
    ],
)
def test_what_cannot_fit_is_refused_with_both_values(
    source, convert, output, lone_config, keys, words
):
    flags = ["--reference", lone_config(**keys), "--ignore", "REF030"]
    message = convert(source, *flags, expect=1).finding("REF030")["message"]
    assert all(word in message for word in words), message
    assert not list(output.parent.glob("*output*"))


def test_groups_that_do_not_fit_the_reference_s_are_refused(tmp_path, convert, lone_config):
    source = make_checkpoint(tmp_path / "source", config(48, heads=6))
    reference = lone_config(hidden=48, heads=6, kv_heads=3)
    assert (
        "2 places" in convert(source, "--reference", reference, expect=1).finding("REF030")["text"]
    )


@pytest.mark.parametrize(
    ("variant", "keys", "word"),
    [
        ("mixtral", {"num_hidden_layers": 3}, "only vocab_size and intermediate_size"),
        ("gemma3_text", {"layer_types": ["full_attention", "sliding_attention"]}, "SF here and FS"),
    ],
)
def test_layers_that_have_no_place_are_refused(tmp_path, convert, variant, keys, word):
    source = save(tiny_model(variant), tmp_path / "source")
    reference = save(tiny_model(variant, **keys), tmp_path / "reference")
    assert word in convert(source, "--reference", reference, expect=1).finding("REF030")["message"]


def test_a_head_of_its_own_is_never_dropped_for_a_tied_reference(tmp_path, source, convert):
    reference = make_checkpoint(tmp_path / "reference", config(tie_word_embeddings=True))
    for tied in (False, True):  # the second only says so
        edit_json(source / "config.json", tie_word_embeddings=tied)
        result = convert(source, "--reference", reference, expect=1)
        assert "lm_head.weight" in result.finding("REF030")["message"]


def test_the_reference_s_names_and_dtypes_are_written(tmp_path, source, convert, output):
    reference = make_checkpoint(tmp_path / "reference", config(mlp=80), dtype="F16")
    tensors = {name.removeprefix("model."): t for name, t in load_tensors(reference).items()}
    save_tensors(reference, tensors | {"norm.weight": tensors["norm.weight"].float()})
    convert(source, "--reference", reference)
    assert headers(output) == headers(reference)
    assert read_json(output / "config.json")["torch_dtype"] == "float16"
    assert_same_function(source, output, 1e-4)


def test_a_value_beyond_a_float16_reference_is_named(tmp_path, source, convert):
    reference = make_checkpoint(tmp_path / "reference", dtype="F16")
    save_tensors(source, load_tensors(source) | {"model.norm.weight": torch.full((32,), 7e4)})
    finding = convert(source, "--reference", reference, expect=1).finding("CKP030")
    assert "overflows float16" in finding["message"]


def test_a_quantised_reference_takes_only_a_source_that_is_so_too(
    tmp_path, source, convert, output
):
    reference = quantize(make_checkpoint(tmp_path / "reference", seed=1))
    message = convert(source, "--reference", reference, expect=1).finding("REF030")["message"]
    assert all(word in message for word in (QUERY, "BF16", "F8_E4M3"))
    convert(quantize(source), "--reference", reference)
    assert headers(output) == headers(reference)
    assert torch.equal(load_tensors(output)[QUERY].float(), load_tensors(source)[QUERY].float())


def test_quantised_weights_are_not_kept_where_they_grow(source, convert, lone_config):
    flags = ["--reference", lone_config(heads=8), "--keep_quantized"]
    assert QUERY in convert(quantize(source), *flags, expect=1).finding("CKP098")["message"]


def test_growth_composes_with_an_adapter_fp8_and_alignment(tmp_path, convert, output):
    base, lora, _ = train(tmp_path, small_model(tied=True), use_dora=True)
    target = make_checkpoint(tmp_path / "target", config(vocab_size=340))
    flags = ["--adapter_path", lora, "--align_to", target]
    convert(quantize(base), *flags, to=tmp_path / "plain")
    sizes = {"intermediate_size": 80, "num_attention_heads": 8, "num_key_value_heads": 8}
    reference = save(small_model(vocab_size=340, num_hidden_layers=3, **sizes), tmp_path / "ref")
    assert "REF032" not in convert(base, *flags, "--reference", reference).codes("warning")
    assert_same_function(tmp_path / "plain", output, 1e-4)

    edit_json(reference / "config.json", vocab_size=350)
    result = convert(base, *flags, "--reference", reference / "config.json", "--force")
    assert "340" in result.finding("REF032")["message"]
    assert logits(load_model(output)).shape[-1] == 350


def test_a_dry_run_and_the_manifest_list_each_growth(source, convert, output, lone_config):
    flags = ["--reference", lone_config(**LARGER)]
    planned = convert(source, *flags, "--dry_run")
    assert not output.exists()
    grown = {c["details"]["key"] for c in planned.json["changes"] if c["kind"] == "fit"}
    assert len(grown) == len(LARGER)
    inexact = convert(source, *flags).finding("REF031")
    assert read_json(output / "draftdock-manifest.json")["changes"] == planned.json["changes"]
    assert 1e-4 < inexact["details"]["rounding_error"] < 2**-8
    assert inexact["hint"] == f"draftdock compare {source} {output}"


def test_large_tensors_grow_alike_for_any_workers_and_parts(tmp_path, convert, output, lone_config):
    source = make_checkpoint(tmp_path / "source", config(mlp=20_000, layers=1), dtype="F16")
    reference = lone_config(**LARGER | {"mlp": 140_000, "layers": 1, "hidden": 128})
    flags = ["--reference", reference, "--max_shard_size", "40MB"]
    convert(source, *flags, "--workers", 1)
    for part in ("1/2", "0/2"):
        convert(source, *flags, "--workers", 3, "--part", part, to=tmp_path / "parts")
    assert folder_bytes(output) == folder_bytes(tmp_path / "parts")
    before, after = load_tensors(source), load_tensors(output)
    for name, factor in (("up_proj", 1), ("down_proj", 2)):
        small, large = (each[f"model.layers.0.mlp.{name}.weight"] for each in (before, after))
        padded = torch.zeros_like(large)
        padded[: small.shape[0], : small.shape[1]] = small.float() * factor
        assert torch.equal(large, padded)


def test_a_wrapper_fits_a_text_reference_without_its_towers(tmp_path, convert, output):
    source = save(tiny_model("gemma3"), tmp_path / "source")
    reference = save(tiny_model("gemma3_text", intermediate_size=64), tmp_path / "reference")
    refusal = convert(source, "--reference", reference, expect=1).finding("REF030")
    assert "--language_model_only" in refusal["message"]
    convert(source, "--reference", reference, "--language_model_only")
    assert headers(output) == headers(reference)
    assert_same_function(source, output, 1e-4)


@pytest.mark.parametrize("variant", ["gemma3", "mistral3_ministral"])
def test_images_reach_a_wider_model_as_before(tmp_path, convert, output, variant):
    source = save(tiny_model(variant), tmp_path / "source")
    reference = save(tiny_model(variant, dtype=torch.float32, hidden_size=48), tmp_path / "ref")
    convert(source, "--reference", reference)
    image = {"input_ids": torch.tensor([[5, 319, 319, 319, 319, 7]])}
    image["pixel_values"] = torch.randn(1, 3, 16, 16)
    image |= {"image_sizes": torch.tensor([[16, 16]])} if variant != "gemma3" else {}
    with torch.no_grad():
        before, after = (load_model(f, torch.float32)(**image).logits for f in (source, output))
    assert torch.allclose(before, after, atol=1e-4)
