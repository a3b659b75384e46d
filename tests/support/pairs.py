"""Checkpoints whose side files can be edited in memory before they are written."""

import functools
import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import tokenizers
from tests.support.checkpoints import config, make_checkpoint, write_json

SMOL_TOKENS = 49152
SMOL_ROWS = SMOL_TOKENS + 64  # with padding, so that a token can be added within the embedding


@dataclass
class Files:
    """One checkpoint. The tokenizer is parsed only if a test looks inside it."""

    config: dict
    tokenizer_text: str
    settings: dict  # tokenizer_config.json
    generation: dict | None = None
    options: dict = field(default_factory=dict)  # for make_checkpoint
    dump: dict = field(default_factory=dict)  # for json.dumps
    extra: dict = field(default_factory=dict)  # file name -> text, or None to leave a file out

    @functools.cached_property
    def tokenizer(self):
        return json.loads(self.tokenizer_text)

    @property
    def model(self):
        return self.tokenizer["model"]

    @property
    def vocab(self):
        return self.model["vocab"]

    @property
    def merges(self):
        return self.model["merges"]

    def added(self, text):
        return next(token for token in self.tokenizer["added_tokens"] if token["content"] == text)

    def add(self, text, *, special=True, role=None, id=None):
        """Add a token at the next free id."""
        if id is None:
            taken = [len(self.vocab) - 1, *(t["id"] for t in self.tokenizer["added_tokens"])]
            id = max(taken) + 1
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        token = {"id": id, "content": text, **flags, "special": special}
        self.tokenizer["added_tokens"].append(token)
        if role:
            self.settings[f"{role}_token"] = text
            self.config[f"{role}_token_id"] = id
        return id

    def add_pad(self, text="<pad>"):
        """What a fine-tuning script does: add a pad token and resize the embedding."""
        self.config["vocab_size"] = self.add(text, role="pad") + 1

    def rename(self, old, new):
        """Give an added token other text wherever it is written."""
        self.added(old)["content"] = new
        if isinstance(self.vocab, dict) and old in self.vocab:
            self.vocab[new] = self.vocab.pop(old)
        for holder, key in (
            (self.tokenizer, "post_processor"),
            *((self.settings, key) for key in self.settings),
        ):
            text = json.dumps(holder[key], ensure_ascii=False)
            holder[key] = json.loads(text.replace(old, json.dumps(new)[1:-1]))

    def exchange(self, one, other):
        """Give two tokens each other's id."""
        added = {token["content"]: token for token in self.tokenizer["added_tokens"]}
        ids = [added[text]["id"] if text in added else self.vocab[text] for text in (one, other)]
        for text, id in zip((other, one), ids, strict=True):
            if text in added:
                added[text]["id"] = id
            if text in self.vocab:
                self.vocab[text] = id
        self.tokenizer["added_tokens"].sort(key=lambda token: token["id"])

    def write(self, folder):
        options = {"sparse": True, "tokenizer": None, **self.options}
        folder = make_checkpoint(folder, self.config, **options)
        text = self.tokenizer_text
        if "tokenizer" in self.__dict__ or self.dump:
            text = json.dumps(self.tokenizer, **{"ensure_ascii": False, **self.dump})
        write_json(folder / "tokenizer_config.json", self.settings)
        if self.generation is not None:
            write_json(folder / "generation_config.json", self.generation)
        for name, content in {"tokenizer.json": text, **self.extra}.items():
            if content is None:
                (folder / name).unlink(missing_ok=True)
            else:
                (folder / name).write_text(content, encoding="utf-8")
        return folder


@functools.cache
def _generated(write):
    with tempfile.TemporaryDirectory() as folder:
        write(folder)
        names = ("tokenizer.json", "tokenizer_config.json")
        return tuple(Path(folder, name).read_text(encoding="utf-8") for name in names)


def tiny(settings):
    text, tokenizer_config = _generated(tokenizers.write_tiny_tokenizer)
    return Files(settings, text, json.loads(tokenizer_config))


def tiny_target(**more):
    return tiny(config(64, 128, 4, **more))


def tiny_draft(**more):
    return tiny(config(**more))


def llama3_files(settings):
    """With Llama 3.1's real tokenizer."""
    text, tokenizer_config = _generated(tokenizers.write_llama3_tokenizer)
    return Files(settings, text, json.loads(tokenizer_config))


@functools.cache
def hub_text(repository, name):
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, name)
    path = cached if isinstance(cached, str) else hf_hub_download(repository, name)
    return Path(path).read_text(encoding="utf-8")


def smol(hidden):
    """A small Llama with SmolLM2-360M-Instruct's real tokenizer and chat template."""
    repository = "HuggingFaceTB/SmolLM2-360M-Instruct"
    published = json.loads(hub_text(repository, "tokenizer_config.json"))
    keys = ("bos_token", "eos_token", "pad_token", "unk_token", "chat_template")
    settings = {key: published[key] for key in keys}
    return Files(
        config(hidden, 2 * hidden, vocab_size=SMOL_ROWS, bos_token_id=1, eos_token_id=2),
        hub_text(repository, "tokenizer.json"),
        {**settings, "tokenizer_class": "PreTrainedTokenizerFast"},
    )


def stand_in(settings, ordinary, added, *, template=None, **roles):
    """The tiny tokenizer, filled to `ordinary` tokens, then `added`: {text: is it special}."""
    files = tiny(settings)
    files.tokenizer.update(added_tokens=[], post_processor=None)
    files.vocab.update({f"w{id}": id for id in range(len(files.vocab), ordinary)})
    for offset, (text, special) in enumerate(added.items()):
        files.add(text, special=special, id=ordinary + offset)
    files.settings = {f"{role}_token": text for role, text in roles.items()}
    files.settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    if template:
        files.settings["chat_template"] = template
    return files


_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_QWEN_SHAPES = {
    "qwen2.5-0.5b": (896, 4864, 24, 14, 2, 151936, 32768),
    "qwen2.5-1.5b": (1536, 8960, 28, 12, 2, 151936, 131072),
    "qwen2.5-7b": (3584, 18944, 28, 28, 4, 152064, 131072),
    "qwen3-8b": (4096, 12288, 36, 32, 8, 151936, 40960),
}


def qwen(family, base=False, **more):
    """A Qwen's true shapes. Its tokenizer is a stand-in with the real one's counts and roles."""
    *shapes, rows, context = _QWEN_SHAPES[family]
    third = family.startswith("qwen3")
    settings = config(
        *shapes,
        model_type="qwen3" if third else "qwen2",
        architectures=["Qwen3ForCausalLM" if third else "Qwen2ForCausalLM"],
        vocab_size=rows,
        max_position_embeddings=context,
        bos_token_id=151643,
        eos_token_id=151645 if third else 151643,
    )
    added = dict.fromkeys(["<|endoftext|>", "<|im_start|>", "<|im_end|>"], True)
    added |= {f"<|marker_{name}|>": True for name in "abcdefghijklmnopqrs"}
    if third:
        added |= dict.fromkeys(
            ["<tool_response>", "</tool_response>", "<think>", "</think>"], False
        )
    eos = "<|im_end|>" if third else "<|endoftext|>"
    files = stand_in(settings | more, 151643, added, template=_CHATML, eos=eos, pad="<|endoftext|>")
    files.generation = None if base else {"eos_token_id": [151645, 151643]}
    return files


def pair_flags(target, draft):
    return "--target_checkpoint_path", target, "--draft_checkpoint_path", draft


def pair_codes(result, *severities):
    """The codes found, without the serving metadata's remark on an unlisted size."""
    codes = set().union(*map(result.codes, severities or ("error", "warning")))
    return {code for code in codes if not code.startswith("SRV")}
