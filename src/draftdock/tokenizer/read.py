"""Choosing which of a folder's files hold its tokenizer, and reading them."""

import re
from dataclasses import replace

from draftdock.findings import rules as core_rules
from draftdock.storage.base import Store
from draftdock.storage.local import refuse_dangling
from draftdock.storage.side_files import read_file
from draftdock.system import limits
from draftdock.system.jsonfile import failed_download
from draftdock.tokenizer import assemble, chat, hf_json, rules, side_files, templates
from draftdock.tokenizer.model import AddedToken, Release, Tokenizer
from draftdock.tokenizer.pipeline import understand
from draftdock.tokenizer.side_files import SideFiles
from draftdock.tokenizer.stages import MEMBERS
from draftdock.tokenizer.write import tokenizer_json

TOKENIZER_JSON = "tokenizer.json"
TEKKEN = "tekken.json"
VOCAB, MERGES = "vocab.json", "merges.txt"
_MODEL_FILE = re.compile(r"(tokenizer|spiece)\.model(\.v\d+\w*)?")
_SIDE_FILES = (
    side_files.CONFIG,
    side_files.SPECIAL_MAP,
    side_files.ADDED_TOKENS,
    templates.JINJA_FILE,
    templates.JSON_FILE,
)
_GENERIC_LOADERS = ("PreTrainedTokenizer", "TokenizersBackend", "MistralCommonBackend")
# The class that transformers takes for a model type when the files name none.
_LOADERS = {
    "gpt2": "GPT2Tokenizer",
    **dict.fromkeys(("llama", "mistral", "mixtral"), "LlamaTokenizer"),
    **dict.fromkeys(("qwen2", "qwen2_moe", "qwen3", "qwen3_moe"), "Qwen2Tokenizer"),
    **dict.fromkeys(("gemma", "gemma2", "gemma3", "gemma3_text"), "GemmaTokenizer"),
}


def is_tokenizer_file(name: str) -> bool:
    """Whether a file of this name is part of a tokenizer, and so is replaced by `convert`."""
    return _holds_vocabulary(name) or name in _SIDE_FILES or name.startswith(templates.FOLDER)


def read_tokenizer(
    store: Store, *, model_type: str = "", release: Release | None = None
) -> Tokenizer | None:
    """The folder's tokenizer, or None if no file holds a vocabulary. Damage raises.

    `model_type` is config.json's. `release` completes a file other than tokenizer.json; the
    folder's own side files win over it.
    """
    _check_links(store)
    name = _vocabulary_file(store)
    if name is None:
        return None
    side = side_files.read_side_files(store)
    chat_templates, template_path = templates.read_templates(store, side)
    if chat_templates and store.files[name].size > limits.MIB:
        chat.render_ahead(chat_templates, chat.token_variables(*assemble.named_tokens(side)))
    loader = side.loader or _LOADERS.get(model_type, "")
    path = store.path(name)
    data = read_file(store, name, limits.LARGE_JSON_BYTES)
    if problem := failed_download(data[:256]):
        raise core_rules.BAD_DOWNLOAD.error(path, f"The file is {problem}")
    if name == TOKENIZER_JSON:
        tokenizer = assemble.with_tokens(*hf_json.read_tokenizer_json(data, path), side, loader)
        tokenizer = assemble.settle_prefix_space(assemble.settle_insertion(tokenizer, side), side)
    else:
        if loader in _GENERIC_LOADERS:
            loader = _LOADERS.get(model_type, "")
        base, listed = _rebuild(store, name, data, model_type, loader, side, release)
        _check_pipeline(base)
        tokenizer = assemble.with_tokens(base, listed, side, loader)
        if loader != "Qwen2Tokenizer":  # which never inserts anything
            tokenizer = assemble.with_insertion(tokenizer, side.switches, bos=name != VOCAB)
        if release and release.chat_template and not chat_templates:
            chat_templates, template_path = {"default": release.chat_template}, path
    findings = tokenizer.findings
    if name.endswith(".json") and not hf_json.is_plain_utf8(data[:4]):
        message = "The file is UTF-16 or has a byte-order mark, which engines do not read"
        findings += (rules.NOT_UTF8.finding(path, message),)
    return replace(
        tokenizer, chat_templates=chat_templates, template_path=template_path, findings=findings
    )


def _holds_vocabulary(name: str) -> bool:
    return name in (TOKENIZER_JSON, TEKKEN, VOCAB, MERGES) or bool(_MODEL_FILE.fullmatch(name))


def _check_links(store: Store) -> None:
    """A missing link would silently change which files are read."""
    names = list(filter(is_tokenizer_file, store.listing.dangling))
    if TOKENIZER_JSON in store.files:
        names = [name for name in names if not _holds_vocabulary(name)]
    refuse_dangling(store, names)


def _vocabulary_file(store: Store) -> str | None:
    files = store.files
    chosen = store.chosen_file
    if chosen and chosen in files and _holds_vocabulary(chosen) and chosen not in (VOCAB, MERGES):
        return chosen
    for name in (TOKENIZER_JSON, TEKKEN):
        if name in files:
            return name
    if VOCAB in files and MERGES in files:
        return VOCAB
    models = sorted(name for name in files if _MODEL_FILE.fullmatch(name))
    if len(models) > 1 and "tokenizer.model" not in models:
        raise rules.BAD_TOKENIZER.error(
            store.path(models[0]),
            f"The folder has several tokenizers: {', '.join(models)}",
            hint="Remove those that are not this model's, or give one file as --tokenizer_path.",
        )
    if models:
        return "tokenizer.model" if "tokenizer.model" in models else models[0]
    for present, absent in ((VOCAB, MERGES), (MERGES, VOCAB)):
        if present in files:
            raise rules.BAD_TOKENIZER.error(store.path(absent), f"{present} is there without it")
    return None


def _rebuild(
    store: Store,
    name: str,
    data: bytes,
    model_type: str,
    loader: str,
    side: SideFiles,
    release: Release | None,
) -> tuple[Tokenizer, list[AddedToken]]:
    """Read one of the formats that hold less than tokenizer.json does."""
    from draftdock.tokenizer import pieces, ranks

    path = store.path(name)
    if name == TEKKEN:
        return ranks.read_tekken(data, path)
    if name == VOCAB:
        text = templates.read_text(store, MERGES, read_file(store, MERGES, limits.LARGE_JSON_BYTES))
        return hf_json.read_vocab_and_merges(data, path, text, store.path(MERGES), loader, side), []
    if (lines := ranks.tiktoken_lines(data)) is not None:
        return ranks.read_tiktoken(lines, path, model_type, side, release)
    return pieces.read_sentencepiece(data, path, loader, side, release)


def _check_pipeline(tokenizer: Tokenizer) -> None:
    """A pattern or a character map came from the file, and may not load."""
    bare = replace(tokenizer, model_type="BPE", vocab={}, merges=(), model_options={})
    parsed = {name: getattr(tokenizer, name) for name in MEMBERS}
    understand(tokenizer_json(bare), parsed, tokenizer.path)
