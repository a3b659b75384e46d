import pytest

from tests.support.bundles import BUNDLE, DRAFT, RESOURCES, SOURCE, TARGET, with_override
from tests.support.checkpoints import TINY_VOCAB, config, make_checkpoint

pytest_plugins = ["tests.support.gcs"]

STOCK = RESOURCES.replace("gs://stock-models/", "gs://models/")


@pytest.fixture
def publish(gcs, tmp_path):
    def put(prefix, **settings):
        settings = config(**{"max_position_embeddings": 8192, **settings})
        gcs.put_folder(prefix, make_checkpoint(tmp_path / prefix, settings))

    put(TARGET, hidden=128, mlp=256, layers=4)
    put(DRAFT)
    return put


def test_the_override_is_validated_in_place_of_the_stock_draft(lint, publish):
    publish("my-draft/v1", vocab_size=TINY_VOCAB + 8)
    stock = lint(BUNDLE, STOCK, "--checkpoints")
    assert (stock.exit_code, stock.json["checkpoints"][0]["verdict"]) == (0, "pass")
    custom = lint(with_override(), STOCK, "--checkpoints")
    assert (custom.exit_code, custom.json["checkpoints"][0]["draft_source"]) == (1, SOURCE)
    assert {code[:3] for code in custom.codes()} == {"VOC"}
    assert lint(with_override(), STOCK).exit_code == 0


def test_the_served_length_is_the_pairs_longest_tier(lint, publish):
    publish("my-draft/v1", max_position_embeddings=4096)
    everywhere = lint(with_override(), STOCK, "--checkpoints")
    assert (everywhere.exit_code, everywhere.json["checkpoints"][0]["max_seq_len"]) == (1, 8192)
    assert lint(with_override() + "      experts: [4k]\n", STOCK, "--checkpoints").exit_code == 0


def test_a_source_that_was_never_uploaded_could_not_be_checked(lint, publish):
    result = lint(with_override(), STOCK, "--checkpoints")
    assert result.exit_code == 2
    assert any(SOURCE in finding["subject"] for finding in result.json["findings"])


@pytest.mark.parametrize(
    ("source", "resources", "words"),
    [(SOURCE, None, "--resources"), ("nfs://filer/draft", STOCK, "nfs://filer/draft")],
)
def test_an_unknown_or_unreadable_source_is_no_pass(lint, gcs, source, resources, words):
    result = lint(with_override(source), resources, "--checkpoints")
    assert (result.exit_code, result.codes(), gcs.calls) == (2, {"BND040"}, [])
    assert words in result.finding("BND040")["text"]


def test_advice_is_about_the_bundle_and_not_about_flags_that_lint_lacks(lint, publish):
    publish("my-draft/v1", max_position_embeddings=4096, hidden=256, mlp=512, layers=4)
    result = lint(with_override(), STOCK, "--checkpoints")
    short = result.finding("ARC010")
    assert "(the longest tier of the profile smol-360m-sd)" in short["message"]
    assert "`experts`" in short["hint"]
    assert "exchange draft and target" in result.finding("ARC020")["hint"]
    assert f"--draft_checkpoint_path {SOURCE}" in result.finding("SRV021")["hint"]
    texts = [f["message"] + f["hint"] for f in result.json["findings"]]
    texts += [check.get("reason") or "" for check in result.json["checks"]]
    assert [text for text in texts if "--" in text and "validate-sd" not in text] == []


def test_nobody_is_told_to_create_the_bucket_of_a_stock_model(lint, gcs):
    result = lint(BUNDLE, RESOURCES, "--checkpoints")
    assert "create" not in result.finding("CKP065")["hint"]
