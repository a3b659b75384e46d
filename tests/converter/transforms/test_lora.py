import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.checkpoints import edit_json, load_tensors, read_json
from tests.support.models import load, logits, save, small_model
from tests.support.tokenizers import write_tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LINEAR = ["q_proj", "v_proj", "down_proj"]
EMBEDDINGS = ["embed_tokens", "lm_head"]
BIASED = {"attention_bias": True, "mlp_bias": True}


def train(tmp_path, model, grow=0, **options):
    """A base, and an adapter with random values. Returns the adapted float32 model too."""
    base = save(model, tmp_path / "base")
    model = load(base, torch.float32)
    if grow:
        model.resize_token_embeddings(model.config.vocab_size + grow)
    settings = {"r": 4, "lora_alpha": 12, "target_modules": LINEAR} | options
    adapted = peft.get_peft_model(model, peft.LoraConfig(**settings)).eval()
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(0, 0.2)
    adapted.save_pretrained(tmp_path / "lora", save_embedding_layers=bool(grow) or "auto")
    return base, tmp_path / "lora", adapted


def assert_within_one_step(actual, expected):
    assert actual.keys() == expected.keys()
    for name, tensor in actual.items():
        wanted = expected[name].to(torch.bfloat16)
        steps = (tensor.view(torch.int16).int() - wanted.view(torch.int16).int()).abs()
        # Where base and update cancel, float32's own rounding is more than a step of the sum.
        assert ((steps <= 1) | ((tensor - wanted).abs() < 1e-6)).all(), name


@pytest.mark.parametrize(
    ("base_settings", "options"),
    [
        ({}, {}),
        ({}, {"target_modules": "all-linear", "use_rslora": True}),
        ({}, {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"layers\.1\.mlp\.down_proj": 3}}),
        ({}, {"use_dora": True, "target_modules": LINEAR + EMBEDDINGS}),
        ({}, {"modules_to_save": [*EMBEDDINGS, "norm"]}),
        ({}, {"target_modules": EMBEDDINGS}),
        ({}, {"layers_to_transform": [1]}),
        (BIASED, {"bias": "all"}),
        (BIASED, {"lora_bias": True}),
        ({"tied": True}, {}),
        ({"tied": True}, {"modules_to_save": ["lm_head"]}),
        ({"tied": True}, {"modules_to_save": ["embed_tokens"]}),
        ({"tied": True}, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        ({"vocab_size": 20_000}, {"use_dora": True, "target_modules": EMBEDDINGS}),
        ({"model_type": "gemma3"}, {}),
    ],
)
def test_the_merge_is_peft_s(tmp_path, convert, output, base_settings, options):
    base, lora, adapted = train(tmp_path, small_model(**base_settings), **options)
    assert "CKP089" not in convert(base, "--adapter_path", lora).codes("warning")
    assert_within_one_step(load(output).state_dict(), adapted.merge_and_unload().state_dict())


@pytest.mark.parametrize("tie_adapters", [False, True])
def test_a_tied_embedding_s_update_gives_the_trained_model(tmp_path, convert, output, tie_adapters):
    options = {"target_modules": ["embed_tokens"], "ensure_weight_tying": tie_adapters}
    base, lora, adapted = train(tmp_path, small_model(tied=True), **options)
    assert ("CKP089" in convert(base, "--adapter_path", lora).codes("warning")) != tie_adapters
    assert torch.allclose(logits(load(output, torch.float32)), logits(adapted), atol=0.02)


@pytest.mark.parametrize("tied", [True, False])
def test_added_tokens_come_with_the_adapter(tmp_path, convert, output, tied):
    base, lora, adapted = train(tmp_path, small_model(tied=tied), grow=1)
    write_tiny_tokenizer(lora)
    edit_json(
        lora / "tokenizer.json",
        lambda t: t["added_tokens"].append(t["added_tokens"][-1] | {"id": 320, "content": "<pad>"}),
    )
    convert(base, "--adapter_path", lora)
    assert_within_one_step(load(output).state_dict(), adapted.merge_and_unload().state_dict())
    assert read_json(output / "tokenizer.json")["added_tokens"][-1]["content"] == "<pad>"


def test_an_adapter_saved_as_a_pickle(tmp_path, convert, output):
    base, lora, adapted = train(tmp_path, small_model())
    torch.save(load_file(lora / "adapter_model.safetensors"), lora / "adapter_model.bin")
    (lora / "adapter_model.safetensors").unlink()
    convert(base, "--adapter_path", lora)
    assert_within_one_step(load_tensors(output), adapted.merge_and_unload().state_dict())


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("init_lora_weights", "pissa"),
        ("peft_type", "IA3"),
        ("layer_replication", [[0, 2]]),
        ("trainable_token_indices", [3]),
        ("fan_in_fan_out", True),
        ("an_option_of_next_year", True),
    ],
)
def test_an_unimplemented_option_is_refused_by_name(tmp_path, convert, option, value):
    base, lora, _ = train(tmp_path, small_model())
    edit_json(lora / "adapter_config.json", **{option: value})
    assert option in convert(base, "--adapter_path", lora, expect=1).finding("CKP088")["message"]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda t: {n: v for n, v in t.items() if "1.mlp.down_proj.lora_B" not in n}, "down_proj"),
        (lambda t: {n: v for n, v in t.items() if "layers.1" not in n}, "absent"),
        (lambda t: {n.replace("layers.1", "layers.7"): v for n, v in t.items()}, "layers.7"),
        (lambda t: {n: v[:, 1:].contiguous() for n, v in t.items()}, "do not fit"),
        (lambda t: {n: v.new_empty(0) for n, v in t.items()}, "ZeRO-3"),
        (lambda t: {}, "no LoRA tensors"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(tmp_path, convert, output, damage, words):
    base, lora, _ = train(tmp_path, small_model())
    file = lora / "adapter_model.safetensors"
    save_file({name: t.clone() for name, t in damage(load_file(file)).items()}, file)
    assert words in convert(base, "--adapter_path", lora, expect=1).finding("CKP087")["message"]
    assert not output.exists()


def test_an_adapter_alone_needs_its_base(tmp_path, refused):
    _, lora, _ = train(tmp_path, small_model())
    refused(lora, "CKP003", "base model", "--adapter_path")


@pytest.mark.parametrize("tied", [True, False])
def test_saved_modules_with_a_grown_vocabulary(tmp_path, convert, output, tied):
    base, lora, adapted = train(tmp_path, small_model(tied=tied), 8, modules_to_save=EMBEDDINGS)
    convert(base, "--adapter_path", lora)
    assert_within_one_step(load(output).state_dict(), adapted.merge_and_unload().state_dict())


def test_an_adapter_of_a_shallower_model_is_refused(tmp_path, convert):
    _, lora, _ = train(tmp_path, small_model(), target_modules="all-linear")
    edit_json(lora / "adapter_config.json", target_modules="all-linear")
    deeper = save(small_model(num_hidden_layers=4), tmp_path / "deeper")
    assert "layers.2" in convert(deeper, "--adapter_path", lora, expect=1).finding("CKP087")["text"]


def test_an_adapter_beside_its_base_is_never_passed_over(tmp_path, convert, cli_json, output):
    base, _, adapted = train(tmp_path, small_model())
    adapted.save_pretrained(base)
    assert cli_json("inspect", base).codes("warning") == {"CKP026"}
    assert "--adapter_path" in convert(base, expect=1).finding("CKP026")["hint"]
    convert(base, "--ignore", "CKP026", to=tmp_path / "unmerged")
    assert_within_one_step(load_tensors(tmp_path / "unmerged"), load_tensors(base))
    convert(base, "--adapter_path", base)
    assert_within_one_step(load_tensors(output), adapted.merge_and_unload().state_dict())
