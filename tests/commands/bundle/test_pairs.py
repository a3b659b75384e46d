import yaml

from tests.support.bundles import (
    DRAFT,
    PAIRS,
    RESOURCES,
    SOURCE,
    TARGET,
    changed,
    load,
    with_override,
)


def test_profiles_and_pairs_are_listed(cli_json, save):
    bundle = save(with_override() + "      experts: [4k]\n")
    report = cli_json("bundle", "pairs", bundle, "--resources", save(RESOURCES, "r.yaml")).json
    assert [profile for profile in report["profiles"] if profile["speculative_decoding"]] == [
        {
            "name": "smol-360m-sd",
            "model_arch": "smol-360m",
            "speculative_decoding": True,
            "tiers": ["4k", "8k"],
            "draft_lengths": [5],
        }
    ]
    assert report["bundles"][0]["pairs"] == [
        {
            "draft": DRAFT,
            "target": TARGET,
            "experts": ["4k"],
            "draft_profile": "smol-135m",
            "draft_source": SOURCE,
            "target_profile": "smol-360m-sd",
            "target_source": f"gs://stock-models/{TARGET}",
            "serving_name": "SmolLM2-360M-Instruct",
            "speculative_decoding": True,
        }
    ]


def test_no_version_means_the_numerically_highest(cli_json, save):
    resources = load(RESOURCES)
    versions = {number: {"source": f"gs://stock/{number}"} for number in ("1", "10", "9")}
    resources[1]["spec"]["checkpoints"] = {
        "other-arch": {"versions": {"11": {"source": "gs://stock/other"}}},
        "smol-135m": {"versions": versions},
    }
    files = save(changed(f"{DRAFT}:1", DRAFT)), save(yaml.safe_dump_all(resources), "r.yaml")
    (pair,) = cli_json("bundle", "pairs", *files).json["bundles"][0]["pairs"]
    assert pair["draft_source"] == "gs://stock/10"


def test_the_text_tells_unsupported_from_unknown(cli, save):
    unpaired = changed(PAIRS, "", "name: smol-sd", "name: plain")
    bundles = save(f"{changed('360m-sd', '360m')}---\n{unpaired}")
    alone = cli("bundle", "pairs", bundles).out
    assert "Pairs are in 1 of 2 bundles" in alone
    assert "smol-360m         unknown" in alone
    assert "smol-360m         NO" in cli("bundle", "pairs", bundles, save(RESOURCES, "r.yaml")).out


def test_a_cluster_is_read_only_when_asked(cli_json, api):
    assert (cli_json("bundle", "pairs").codes(), api.requests) == ({"RUN001"}, [])
    report = cli_json("bundle", "pairs", "--namespace", "stack").json
    assert ([b["name"] for b in report["bundles"]], len(report["profiles"])) == (["smol-sd"], 3)


def test_files_with_nothing_to_show_say_why(cli_json, save):
    result = cli_json("bundle", "pairs", save("kind: Bundle\nmetadata: {name: old}\n"))
    assert (result.codes(), result.codes("warning")) == ({"BND002"}, {"BND003"})


def test_bundles_from_several_places_say_where_they_are_from(cli, api, save):
    file = save(with_override())
    rows = [
        row for row in cli("bundle", "pairs", file, "-n", "stack").out.splitlines() if DRAFT in row
    ]
    assert [row.endswith("namespace stack") for row in rows] == [True, False]
    assert rows[1].endswith(str(file))
    assert "FROM" not in cli("bundle", "pairs", file).out


def test_a_mistyped_namespace_could_not_be_checked(cli_json, api, save):
    api.hold([], "stak")
    file = save(with_override())
    for words in (("pairs",), ("pairs", file), ("lint", file)):
        result = cli_json("bundle", *words, "-n", "stak")
        assert (result.exit_code, result.codes()) == (2, {"BND038"})
