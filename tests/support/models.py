"""Small random models that transformers saves and loads: the oracle for conversions."""

import torch
import transformers

from tests.support.tokenizers import TINY_VOCAB, write_tiny_tokenizer

_SMALL = {
    "vocab_size": TINY_VOCAB,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 256,
    "bos_token_id": TINY_VOCAB - 8,
    "eos_token_id": TINY_VOCAB - 7,
    "pad_token_id": None,
}
PROMPT = torch.arange(3, 120, 3).unsqueeze(0)


def small_model(model_type="llama", tied=False, dtype=torch.bfloat16, vision=None, **more):
    settings = _SMALL | {"tie_word_embeddings": tied} | more
    if model_type == "gemma3":
        tower = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
        tower |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 4, **(vision or {})}
        config = transformers.Gemma3Config(
            text_config=settings,
            vision_config=tower,
            tie_word_embeddings=tied,
            mm_tokens_per_image=4,
            image_token_index=TINY_VOCAB - 1,
            boi_token_index=TINY_VOCAB - 2,
            eoi_token_index=TINY_VOCAB - 3,
        )
    else:
        config = transformers.AutoConfig.for_model(model_type, **settings)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    for parameter in model.parameters():  # norms and biases too, so that a mix-up shows
        parameter.data.normal_(0, 0.2)
    return model


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    write_tiny_tokenizer(folder)
    return folder


def load(folder, dtype=torch.bfloat16):
    model, info = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, output_loading_info=True
    )
    assert not any(info.values()), info  # no missing, unexpected or mismatched key
    return model.eval()


def logits(model):
    with torch.no_grad():
        return model(input_ids=PROMPT).logits


def assert_same_tensors(actual, expected):
    """Bit for bit, after torch's own cast of what is expected."""
    assert actual.keys() == expected.keys()
    for name, tensor in actual.items():
        assert tensor.dtype == torch.bfloat16
        wanted = expected[name].to(torch.bfloat16).contiguous()
        assert torch.equal(tensor.view(torch.int16), wanted.view(torch.int16)), name
