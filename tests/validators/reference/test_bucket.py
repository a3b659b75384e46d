import json
from urllib.parse import unquote, urlsplit

from tests.support.checkpoints import llama3, make_checkpoint

pytest_plugins = ["tests.support.gcs"]


def hold_sparse(gcs, folder):
    """Put a folder in the bucket. The emulator keeps objects in memory, so it gets a stub of each
    shard, and the listing and the reads are answered with the true file's size and bytes."""
    shards = {f"stock/{file.name}": file for file in folder.glob("*.safetensors")}
    for file in folder.iterdir():
        gcs.put(f"stock/{file.name}", b"." if file in shards.values() else file.read_bytes())
    emulator = gcs.direct

    def direct(method, path, body=None, headers=None):
        file = shards.get(unquote(urlsplit(path).path.partition("/o/")[2]))
        if file and "alt=media" in path:
            first, last = map(int, headers["Range"].removeprefix("bytes=").split("-"))
            assert last - first < 1 << 24, "this read is no header's"
            with open(file, "rb") as stream:
                stream.seek(first)
                data = stream.read(last - first + 1)
            span = f"bytes {first}-{last}/{file.stat().st_size}"
            return 206, {"Content-Range": span, "Content-Length": len(data)}, data
        status, headers, body = emulator(method, path, body, headers)
        if urlsplit(path).path.endswith("/o") and method == "GET":
            listing = json.loads(body)
            for item in listing["items"]:
                if item["name"] in shards:
                    item["size"] = str(shards[item["name"]].stat().st_size)
            body = json.dumps(listing).encode()
        return status, headers, body

    gcs.direct = direct
    return "gs://models/stock"


def test_a_70b_reference_is_checked_from_its_headers_alone(
    cli_json, gcs, tmp_path, record_property
):
    def sparse(name, shards, **settings):
        settings = llama3("70b", bos_token_id=1, eos_token_id=2, **settings)
        return make_checkpoint(tmp_path / name, settings, shards=shards, sparse=True)

    stock = sparse("stock", 30)
    assert sum(file.stat().st_size for file in stock.iterdir()) > 141e9
    reference = hold_sparse(gcs, stock)

    same = cli_json("inspect", sparse("same", 7), "--reference", reference)
    checks = {check["code"]: check["status"] for check in same.json["checks"]}
    assert [checks[f"REF00{n}"] for n in range(2, 8)] == ["passed"] * 6
    record_property("read", f"{gcs.served:,} bytes in {len(gcs.calls)} requests")
    assert gcs.served < 3_000_000
    assert len(set(gcs.files("read"))) == 30 + 2  # the shards, the index and the config

    narrow = cli_json(
        "inspect", sparse("narrow", 7, intermediate_size=28000), "--reference", reference
    )
    assert "240 tensors" in narrow.finding("REF004")["message"]
