import math
import re

import pytest

from draftdock.families.config import read_config
from draftdock.families.registry import all_architectures, all_families, resolve
from tests.support.checkpoints import config, llama3, make_checkpoint


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("Llama3-70B", "llama3-70b"),
        ("llama-3.3-70b", "llama3-70b"),
        ("meta-llama-3-3-70b-instruct", "llama3-70b"),
        ("meta-llama/Llama-3.3-70B-Instruct", "llama3-70b"),
        ("Meta-Llama-3-8B", "llama3-8b"),
        ("llama-3p1-8b", "llama3-8b"),
        ("llama3_1b", "llama3-1b"),
        ("Llama-3.3-Swallow-70B-Instruct-v0.4", "llama3-70b"),
        ("deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B", "qwen2.5-1.5b"),
        ("Llama-2-13b-chat-hf", "llama2-13b"),
        ("Mistral-7B-Instruct-v0.3", "mistral-7b"),
        ("Qwen/QwQ-32B", "qwen2.5-32b"),
        ("Qwen3-32B-FP8", "qwen3-32b"),
        ("google/gemma-3-27b-it", "gemma3-27b"),
        ("DeepSeek-V3-0324", "deepseek-v3"),
        ("Qwen2", "qwen2"),
        ("gemma3_text", "gemma3"),
    ],
)
def test_a_family_is_found_however_it_is_typed(typed, meant):
    assert resolve(typed).name == meant


def test_no_two_rows_share_a_spelling():
    for family in all_families():
        assert {resolve(name) for name in (family.name, *family.aliases)} == {family}


def test_an_unknown_family_gets_the_nearest_names(source, cli_json):
    result = cli_json("inspect", source, "--model", "lama3-70")
    assert result.exit_code == 2
    assert "llama3-70b" in result.finding("ARC001")["hint"]


def parameters(family, vocab_size):
    architecture = next(a for a in all_architectures() if a.name == family.architecture)
    settings = read_config(family.shapes._asdict() | {"vocab_size": vocab_size}, architecture)
    return sum(math.prod(shape) for shape in architecture.inventory(settings).values())


@pytest.mark.parametrize(
    ("name", "published"),
    [("gemma3-1b", 999_885_952), ("gemma3-4b", 3_880_099_328), ("gemma3-12b", 11_765_788_416)],
)
def test_gemma_3_rows_give_the_published_parameter_counts(name, published):
    family = resolve(name)
    assert parameters(family, 262_144) - 262_144 * family.shapes.hidden_size == published


def test_each_row_is_about_the_size_in_its_name():
    vocabularies = {"qwen": 151_936, "gemm": 256_000, "mist": 32_000}
    dense = {a.name for a in all_architectures()} - {
        a.name for a in all_architectures() if a.experts
    }
    for family in (f for f in all_families() if f.architecture in dense):
        rows = family.vocab_size or vocabularies[family.name[:4]]
        tied = parameters(family, rows) - rows * family.shapes.hidden_size
        assert 0.9 < tied / 1e9 / float(re.search(r"-([\d.]+)b", family.name)[1]) < 1.32, family


def test_llama_3_rows_agree_with_meta_s_own_list():
    from llama_models.sku_list import resolve_model

    for name in ("3.2-1B", "3.2-3B", "3.1-8B", "3.1-70B", "3.1-405B"):
        args, shapes = resolve_model(f"Llama{name}").arch_args, resolve(f"Llama{name}").shapes
        mlp = int(int(8 * args["dim"] / 3) * args["ffn_dim_multiplier"])
        mlp += -mlp % args["multiple_of"]
        assert shapes[:5] == (
            args["dim"],
            mlp,
            args["n_layers"],
            args["n_heads"],
            args["n_kv_heads"],
        )


@pytest.mark.parametrize(("rows", "name"), [(128257, "llama3-70b"), (32001, "llama2-70b")])
def test_auto_tells_equal_shapes_apart_by_vocabulary(tmp_path, cli_json, rows, name):
    folder = make_checkpoint(tmp_path, llama3("70b", vocab_size=rows), sparse=True)
    assert cli_json("inspect", folder).json["checkpoint"]["family"] == name


@pytest.mark.parametrize(
    ("named", "fits"),
    [
        ("llama3-8b", True),
        ("llama", True),
        ("llama3-1b", False),
        ("mistral-7b", False),
        ("qwen2", False),
    ],
)
def test_the_named_family_must_match(tmp_path, cli_json, named, fits):
    folder = make_checkpoint(
        tmp_path, config(4096, 14336, 32, 32, 8, vocab_size=99_999), sparse=True
    )
    result = cli_json("inspect", folder, "--model", named)
    assert result.codes() == (set() if fits else {"ARC004"})
    assert fits or "It matches llama3-8b" in result.finding("ARC004")["message"]


def test_families_lists_rows_and_architectures(cli, cli_json):
    assert {"llama3-405b", "llama", "auto", "mixtral"} <= set(cli("families").out.split())
    listed = {
        each["name"]: each["convertible"] for each in cli_json("families").json["architectures"]
    }
    assert (listed["gemma3"], listed["gemma4"]) == (True, True)
