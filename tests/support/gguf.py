"""GGUF files of Llama checkpoints, and a real llama-server to load them.

llama.cpp's package ships no converter. Special tokens are left to `gguf.SpecialVocab`, which is
the converter's own code, so that this helper does not decide what llama.cpp sees of them.
"""

import contextlib
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import gguf
import httpx
import numpy as np

from tests.support.checkpoints import load_tensors, read_json
from tests.support.downloads import download
from tests.support.speculation import SMOL_DRAFT, SMOL_TARGET

SMOLLM2_PAIR = (SMOL_TARGET, SMOL_DRAFT)


def write_gguf(folder, path, *, q8=False, pre_tokenizer="smollm"):
    """Write a Llama with a byte-level tokenizer, as float32 or with its matrices in Q8_0."""
    folder = Path(folder)
    config = read_json(folder / "config.json")
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, folder, config["vocab_size"], pre_tokenizer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_tensors(folder).items():
        values, kind = tensor.float().numpy(), None
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # into Meta's order
            halves = values.reshape(heads if "q_proj" in name else kv_heads, 2, -1, values.shape[1])
            values = np.ascontiguousarray(halves.swapaxes(1, 2)).reshape(values.shape)
        if q8 and values.ndim == 2:
            kind = gguf.GGMLQuantizationType.Q8_0
            values = gguf.quantize(values, kind)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path)


def _add_tokenizer(writer, folder, rows, pre_tokenizer):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    kinds = {
        id: gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
        for id, token in tokenizer.get_added_tokens_decoder().items()
    }
    texts = [tokenizer.id_to_token(id) for id in range(rows)]
    kinds |= {id: gguf.TokenType.UNUSED for id, text in enumerate(texts) if text is None}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([text or f"[PAD{id}]" for id, text in enumerate(texts)])
    writer.add_token_types([kinds.get(id, gguf.TokenType.NORMAL) for id in range(rows)])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def write_smollm2_pair(folder):
    """The paths of the real target and draft in Q8_0, 530 MB together."""
    paths = [
        write_gguf(download(repository), Path(folder, name), q8=True)
        for repository, name in zip(SMOLLM2_PAIR, ("target.gguf", "draft.gguf"), strict=True)
    ]
    return tuple(paths)


class Server(NamedTuple):
    url: str | None  # None if it exited while starting
    log: Path


@contextlib.contextmanager
def llama_server(target, draft=None, *flags):
    """Run llama-server on loopback. With a draft it proposes five tokens a step."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = ["llama-server", "-m", target, "--host", "127.0.0.1", "--port", port, "--offline"]
    words += ["--ctx-size", 512, "--parallel", 1, "--threads", 1, "--no-warmup", "--fit", "off"]
    if draft:
        words += ["-md", draft, "--spec-type", "draft-simple"]
        words += ["--spec-draft-n-max", 5, "--spec-draft-p-min", 0]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(list(map(str, [*words, *flags])), stdout=log, stderr=log)
        try:
            yield Server(_when_ready(process, f"http://127.0.0.1:{port}"), Path(log.name))
        finally:
            process.kill()
            process.wait()


def _when_ready(process, url):
    deadline = time.monotonic() + 180
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None:
            assert time.monotonic() < deadline, "llama-server did not start"
            with contextlib.suppress(httpx.TransportError):
                if client.get(f"{url}/health").is_success:
                    return url
            time.sleep(0.05)
    return None
