"""Tokenizers for generated checkpoints: a tiny one, and Llama 3's real one."""

import functools
import json
from pathlib import Path

TINY_VOCAB = 320  # 256 bytes, 56 merges, then these
TINY_SPECIALS = ["<|bos|>", "<|eos|>", "<|turn|>", "<|end_turn|>"] + [
    f"<|reserved_special_token_{index}|>" for index in range(4)
]
TINY_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end_turn|>"
    "{% if m.role == 'assistant' %}{{ eos_token }}{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
LLAMA3_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
    "{{ m.content | trim }}<|eot_id|>{% endfor %}{% if add_generation_prompt %}"
    "<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
)
_CORPUS = (
    "the draft model proposes tokens and the target model verifies them in one pass, so that "
    "the answer is the same and arrives sooner than it would with the target alone "
)


def write_tiny_tokenizer(folder):
    _write(folder, _tiny(), "<|bos|>", "<|eos|>", TINY_TEMPLATE)


def write_llama3_tokenizer(folder):
    _write(folder, _llama3(), "<|begin_of_text|>", "<|eot_id|>", LLAMA3_TEMPLATE)


def llama3_tokenizer_model():
    """The path of Meta's tiktoken file in the llama-models package."""
    import llama_models

    return Path(llama_models.__path__[0]) / "llama3" / "tokenizer.model"


def _write(folder, document, bos, eos, template):
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": bos,
        "eos_token": eos,
        "chat_template": template,
    }
    Path(folder, "tokenizer.json").write_text(document, encoding="utf-8")
    Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))


def _finish(tokenizer, specials):
    from tokenizers import decoders, processors

    tokenizer.add_special_tokens(specials)
    bos = specials[0]
    template = processors.TemplateProcessing(
        single=f"{bos} $A",
        pair=f"{bos} $A {bos}:1 $B:1",
        special_tokens=[(bos, tokenizer.token_to_id(bos))],
    )
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(trim_offsets=False), template]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer.to_str(pretty=True)


@functools.cache
def _tiny():
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=TINY_VOCAB - len(TINY_SPECIALS),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([_CORPUS], trainer)
    return _finish(tokenizer, TINY_SPECIALS)


@functools.cache
def _llama3():
    """Converted by transformers, as the published tokenizer.json was, with Llama 3.1's specials."""
    from llama_models.llama3.tokenizer import Tokenizer as MetaTokenizer
    from transformers.convert_slow_tokenizer import TikTokenConverter

    converter = TikTokenConverter(str(llama3_tokenizer_model()), pattern=MetaTokenizer.pat_str)
    converter.extra_special_tokens = converter.additional_special_tokens = []
    named = {
        0: "begin_of_text",
        1: "end_of_text",
        4: "finetune_right_pad_id",
        6: "start_header_id",
        7: "end_header_id",
        8: "eom_id",
        9: "eot_id",
        10: "python_tag",
    }
    reserved = (f"reserved_special_token_{index}" for index in range(256))
    specials = [f"<|{named.get(index) or next(reserved)}|>" for index in range(256)]
    return _finish(converter.converted(), specials)
