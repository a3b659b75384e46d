"""Our table of the engines' requirements, against the engines that run without a GPU."""

import httpx
import pytest

from tests.support.gguf import llama_server, write_gguf, write_smollm2_pair
from tests.support.pairs import pair_flags, tiny_draft, tiny_target

pytestmark = pytest.mark.system


def rows(number):
    return lambda files: files.config.update(vocab_size=number)


def settings(**keys):
    return lambda files: files.settings.update(keys)


def inserts(*pieces):
    def change(files):
        single = [
            {"Sequence" if p == "A" else "SpecialToken": {"id": p, "type_id": 0}} for p in pieces
        ]
        ids = {piece: files.added(piece)["id"] for piece in pieces if piece != "A"}
        tokens = {text: {"id": text, "ids": [id], "tokens": [text]} for text, id in ids.items()}
        parts = {"single": single, "pair": [], "special_tokens": tokens}
        files.tokenizer["post_processor"] = {"type": "TemplateProcessing", **parts}

    return change


OTHER_BOS = settings(bos_token="<|turn|>")
# The changes to the target, and those to the draft.
CASES = {
    "equal": ([], []),
    "128 more rows": ([], [rows(448)]),
    "129 more rows": ([], [rows(449)]),
    "fewer rows": ([rows(384)], []),
    "a token on a padding row": ([rows(384)], [rows(384), lambda d: d.add("<pad>")]),
    "a token beyond the target's rows": ([], [lambda d: d.add_pad()]),
    "ids below 5 exchanged": ([], [lambda d: d.exchange("!", "%")]),
    "id 5 exchanged": ([], [lambda d: d.exchange("!", "&")]),
    "other merges": ([], [lambda d: d.merges.reverse()]),
    "shorter context": ([], [lambda d: d.config.update(max_position_embeddings=256)]),
    "other EOS, not inserted": ([], [settings(eos_token="<|end_turn|>")]),
    "other EOS, inserted": ([inserts("A", "<|eos|>")], [inserts("A", "<|end_turn|>")]),
    "EOS inserted by one": ([], [inserts("<|bos|>", "A", "<|eos|>")]),
    "other BOS, not inserted": ([inserts("A")], [inserts("A"), OTHER_BOS]),
    "other BOS, inserted": ([], [inserts("<|turn|>", "A"), OTHER_BOS]),
    "BOS inserted by one": ([], [inserts("A")]),
    "another token inserted in BOS's place": ([inserts("A")], [inserts("<|turn|>", "A")]),
    "BOS switched off in the settings": ([], [settings(add_bos_token=False)]),
}


@pytest.fixture(params=CASES)
def case(request, tmp_path, cli_json):
    """Both folders, and our account of each engine's own check of them."""
    folders = []
    for files, changes in zip((tiny_target(), tiny_draft()), CASES[request.param], strict=True):
        files.options["sparse"] = False
        for change in changes:
            change(files)
        folders.append(files.write(tmp_path / str(len(folders))))
    engines = cli_json("validate-sd", *pair_flags(*folders)).json["engines"]
    return folders, {name: engine["own_check"] for name, engine in engines.items()}


def speculates(target, draft):
    """Whether llama-server drafts tokens. It refuses a pair by serving without the draft."""
    with llama_server(target, draft) as server:
        if server.url:
            request = {"prompt": "the draft", "n_predict": 6, "temperature": 0, "ignore_eos": True}
            request["grammar"] = "root ::= [a-z ]+"  # a random model writes invalid UTF-8
            reply = httpx.post(
                f"{server.url}/completion", json=request, timeout=120, trust_env=False
            )
            if reply.is_server_error:  # a random draft proposes its padding rows too
                assert "invalid token" in server.log.read_text(errors="replace")
                return True
            if reply.json()["timings"].get("draft_n"):
                return True
        assert "vocabs are not compatible" in server.log.read_text(errors="replace")
        return False


def test_llama_cpp_takes_the_pairs_that_we_say(case):
    folders, predicted = case
    files = [write_gguf(folder, folder / "model.gguf") for folder in folders]
    assert predicted["llama.cpp"] == ("accepts" if speculates(*files) else "refuses")


def test_transformers_takes_the_pairs_that_we_say(case):
    from tests.support.models import PROMPT, load

    folders, predicted = case
    target, draft = map(load, folders)
    try:
        target.generate(PROMPT[:, :4], assistant_model=draft, max_new_tokens=4)
        refusal = ""
    except ValueError as error:
        refusal = str(error)
    assert not refusal or "different tokenizers" in refusal
    assert predicted["transformers"] == ("refuses" if refusal else "accepts")


def test_llama_cpp_speculates_with_the_smollm2_pair_though_their_stop_ids_differ(tmp_path):
    assert speculates(*write_smollm2_pair(tmp_path))
