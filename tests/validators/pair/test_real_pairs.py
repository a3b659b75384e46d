"""Published pairs on which engines disagree, at their true shapes in sparse files.

Llama 3's and SmolLM2's tokenizers are the real ones, with each release's special tokens put in by
the tests. Qwen's and Gemma's are stand-ins that have the same sizes, roles and differences.
"""

import json
import re

from tests.support.checkpoints import config, llama3
from tests.support.pairs import (
    Files,
    hub_text,
    llama3_files,
    pair_codes,
    qwen,
    stand_in,
)


def own_checks(result):
    engines = result.json["engines"]
    return {name for name in engines if engines[name]["own_check"] == "refuses"}


def test_llama_3_with_3_1_fails_on_context_and_passes_when_served_shorter(validate):
    draft = llama3_files(llama3("8b", max_position_embeddings=8192, eos_token_id=128001))
    kept = (128000, 128001, 128006, 128007, 128009)
    renamed = [token for token in draft.tokenizer["added_tokens"] if token["id"] not in kept]
    for number, token in enumerate(renamed):
        token["content"] = f"<|reserved_special_token_{number}|>"
    target = llama3_files(llama3("70b"))
    result = validate(target, draft)
    assert (result.exit_code, result.codes()) == (1, {"ARC010"})

    result = validate(target, draft, "--max_seq_len", 8192)
    assert (result.exit_code, pair_codes(result)) == (0, {"TOK014", "TOK020", "TOK062"})
    found = {f["severity"]: f["details"] for f in result.json["findings"] if f["code"] == "TOK014"}
    assert found["warning"]["ids"] == [128008]  # a stop token of the target
    assert found["warning"]["count"] + found["info"]["count"] == 249
    assert own_checks(result) == {"sglang", "llama.cpp"}


def test_llama_3_2_with_the_deepseek_distillation_passes_with_warnings(validate):
    target = llama3_files(llama3("70b"))
    target.rename("<|begin_of_text|>", "<｜begin▁of▁sentence｜>")
    target.rename("<|end_of_text|>", "<｜end▁of▁sentence｜>")
    markers = ("<｜User｜>", "<｜Assistant｜>", "<think>", "</think>")
    for token, text in zip(target.tokenizer["added_tokens"][11:], markers, strict=False):
        token.update(content=text, special=False)
    target.settings.update(
        eos_token="<｜end▁of▁sentence｜>",
        pad_token="<｜end▁of▁sentence｜>",
        chat_template="{{ bos_token }}{% for m in messages %}"
        "{{ '<｜User｜>' if m.role == 'user' else '<｜Assistant｜>' }}{{ m.content }}"
        "{{ eos_token if m.role == 'assistant' }}{% endfor %}"
        "{{ '<｜Assistant｜>' if add_generation_prompt }}",
    )
    result = validate(target, llama3_files(llama3("1b")))
    assert (result.exit_code, pair_codes(result)) == (0, {"TOK012", "TOK014", "TOK023"})
    assert result.finding("TOK012")["details"]["ids"] == [128000, 128001]
    assert result.finding("TOK014")["details"]["ids"] == [128011, 128012, 128013, 128014]


def test_qwen_2_5_sizes_differ_in_padding_which_only_llama_cpp_takes(validate):
    result = validate(qwen("qwen2.5-7b"), qwen("qwen2.5-0.5b"))
    assert (result.exit_code, result.codes()) == (1, {"VOC001", "ARC010"})
    assert all(
        words in result.finding("VOC001")["text"] for words in ("padding alone", "--align_to")
    )
    engines = result.json["engines"]
    assert [name for name in engines if engines[name]["compatible"]] == ["llama.cpp"]


def test_qwen_2_5_with_qwen_3_warns_of_the_four_tokens_that_vllm_misses(validate):
    result = validate(qwen("qwen3-8b"), qwen("qwen2.5-1.5b", base=True))
    assert (result.exit_code, pair_codes(result)) == (0, {"TOK013", "TOK020", "TOK062"})
    assert result.finding("TOK013")["details"]["ids"] == [151665, 151666, 151667, 151668]
    assert own_checks(result) == {"sglang", "llama.cpp"}


PUBLISHED_NAMES = {
    r"^model\.": "",
    r"^language_model\.": "language_model.model.",
    r"^lm_head\.": "language_model.lm_head.",
    r"^vision_tower\.(vision_model\.)?": "vision_tower.vision_model.",
}


def gemma(settings):
    """The shapes come from transformers' own model class."""
    import torch
    import transformers

    with torch.device("meta"):
        built = transformers.AutoConfig.for_model(**json.loads(json.dumps(settings)))
        model = getattr(transformers, settings["architectures"][0])(built)
    added = dict.fromkeys(["<bos>", "<eos>", "<image_soft_token>"], True)
    files = stand_in(settings, 262142, added, bos="<bos>", eos="<eos>")
    shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    if "text_config" in settings:
        for old, new in PUBLISHED_NAMES.items():
            shapes = {re.sub(old, new, name): shape for name, shape in shapes.items()}
    files.options["shapes"] = shapes
    return files


def test_gemma_3_sizes_fail_on_rows_and_on_context(validate):
    ids = {"bos_token_id": 262142, "eos_token_id": 262143}
    shared = {"model_type": "gemma3_text", "architectures": ["Gemma3ForCausalLM"], **ids}
    draft = config(1152, 6912, 26, 4, 1, head_dim=256, vocab_size=262144, **shared)
    draft["max_position_embeddings"] = 32768
    text = config(5376, 21504, 62, 32, 16, head_dim=128, **shared)
    del text["vocab_size"], text["max_position_embeddings"]  # as in the published config
    vision = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27}
    vision |= {"num_attention_heads": 16, "image_size": 896, "patch_size": 14}
    target = {
        "model_type": "gemma3",
        "architectures": ["Gemma3ForConditionalGeneration"],
        "text_config": text,
        "vision_config": vision | {"vision_use_head": False},
        "tie_word_embeddings": False,
        "torch_dtype": "bfloat16",
        **ids,
    }
    result = validate(gemma(target), gemma(draft))
    assert (result.exit_code, result.codes()) == (1, {"VOC001", "ARC010"})
    assert all(words in result.finding("VOC001")["text"] for words in ("262,208", "--align_to"))


def smollm2(name):
    repository = f"HuggingFaceTB/SmolLM2-{name}"
    published, settings, generation = (
        json.loads(hub_text(repository, f"{file}.json"))
        for file in ("config", "tokenizer_config", "generation_config")
    )
    published["tie_word_embeddings"] = False
    return Files(published, hub_text(repository, "tokenizer.json"), settings, generation)


def test_smollm2_base_with_instruct_passes_and_warns_of_the_stop_tokens(validate):
    result = validate(smollm2("360M-Instruct"), smollm2("135M"))
    assert (result.exit_code, pair_codes(result)) == (0, {"TOK020", "TOK023"})
    assert result.finding("TOK020")["details"] == {"target": [2], "draft": [0]}
    assert own_checks(result) == set()
