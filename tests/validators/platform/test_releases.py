import pytest

from draftdock.commands.bundle.lint import lint_bundles
from draftdock.commands.bundle.set_checkpoint import set_checkpoint
from tests.support.bundles import BUNDLE, DRAFT, RESOURCES, SOURCE, changed, with_override
from tests.support.checkpoints import config, make_checkpoint, write_json


@pytest.fixture
def warnings(tmp_path):
    def lint(text, resources=None):
        (tmp_path / "bundle.yaml").write_text(text)
        (tmp_path / "resources.yaml").write_text(resources or "")
        known = [tmp_path / "resources.yaml"] if resources else []
        report = lint_bundles(tmp_path / "bundle.yaml", resources=known)
        assert report.verdict == "pass"
        return {finding.code: finding.message for finding in report.findings}

    return lint


@pytest.mark.parametrize(
    ("name", "retires"),
    [
        *(("meta-llama-3-1-70b-instruct", True), ("meta-llama-3-3-70b-instruct", False)),
        *(("llama-3.1-8b-instruct", True), ("my-llama-3-1-8b-instruct", False)),
        *(("deepseek-v3-0324", True), ("deepseek-v3", False), ("deepseek-v3-2", False)),
        *(("gpt-oss-20b", True), ("gpt-oss-120b", False)),
    ],
)
def test_a_retirement_goes_by_the_releases_name(warnings, name, retires):
    found = warnings(BUNDLE.replace(DRAFT, name))
    assert list(found) == (["SRV027"] if retires else [])
    assert all("2027-03-31 (SambaStack's docs" in message for message in found.values())


def test_a_model_that_takes_no_custom_checkpoint_warns_only_when_given_one(warnings, tmp_path):
    resources = changed("SmolLM2-135M-Base", "GLM-5.3", text=RESOURCES)
    assert list(warnings(with_override(), resources)) == ["SRV026"]
    assert not warnings(with_override(f"gs://stock-models/{DRAFT}"), resources)
    assert not warnings(BUNDLE, resources)
    files = {"file": tmp_path / "bundle.yaml", "resources": tmp_path / "resources.yaml"}
    report = set_checkpoint(model=DRAFT, source=SOURCE, register="mine", offline=True, **files)
    assert [finding.code for finding in report.findings] == ["SRV026"]


def test_a_deprecated_version_warns_only_when_it_is_the_one_served(warnings):
    old = f"{DRAFT}\n              checkpoint_status: "
    newer = '\n            "2": {source: "gs://stock-models/new", checkpoint_status: stable}'
    resources = changed(f"{old}stable", f"{old}deprecated{newer}", text=RESOURCES)
    assert list(warnings(BUNDLE, resources)) == ["BND042"]
    assert not warnings(changed(f"{DRAFT}:1", DRAFT), resources)
    assert not warnings(with_override(), resources)
    assert list(warnings(with_override(status="checkpoint_status: deprecated"))) == ["BND042"]


def test_validate_sd_goes_by_the_serving_name_and_a_sites_own_facts(cli_json, convert, tmp_path):
    stock = make_checkpoint(tmp_path / "target", config(hidden=128, mlp=256, layers=4))
    convert(stock, to=tmp_path / "custom")
    draft = make_checkpoint(tmp_path / "draft")

    def found(target, *flags):
        paths = ("--target_checkpoint_path", target, "--draft_checkpoint_path", draft)
        findings = cli_json("validate-sd", *paths, *flags).json["findings"]
        return {f["code"]: f["message"] for f in findings if f["code"] in ("SRV026", "SRV027")}

    assert not found(tmp_path / "custom")
    assert list(found(stock, "--serving_name", "Qwen3-32B")) == ["SRV027"]
    assert list(found(tmp_path / "custom", "--serving_name", "Qwen3-32B")) == ["SRV026", "SRV027"]
    facts = {"custom_checkpoints": {"value": True}, "retires": {"value": "2020-01-02"}}
    write_json(tmp_path / "site.json", {"schema_version": 1, "releases": {"Qwen3-32B": facts}})
    flags = ("--serving_name", "qwen3-32b", "--server", tmp_path / "site.json")
    (message,) = found(tmp_path / "custom", *flags).values()
    assert f"was retired on 2020-01-02 ({tmp_path}/site.json" in message
