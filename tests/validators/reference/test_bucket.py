import mmap

from tests.support.checkpoints import llama3, make_checkpoint

pytest_plugins = ["tests.support.gcs"]


def hold_sparse(gcs, folder):
    """Put a folder in the bucket as mappings, so that only what is asked for is read."""
    for path in folder.iterdir():
        with open(path, "rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        gcs.store(f"stock/{path.name}", [mapped], crc=0)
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
