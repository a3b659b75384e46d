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
