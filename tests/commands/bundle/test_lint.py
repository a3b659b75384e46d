import difflib
import io
import sys

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from draftdock.commands.bundle.lint import lint_bundles
from tests.support.bundles import (
    BUNDLE,
    CONFIG_MAP,
    DRAFT,
    HEADER,
    PAIRS,
    RESOURCES,
    SETTINGS,
    STYLES,
    TARGET,
    changed,
    line_of,
    load,
    with_override,
)

FRAGMENT = BUNDLE[BUNDLE.index("spec:") :]
TARGET_PROFILE, DRAFT_PROFILE = "profile: smol-360m-sd\n", "profile: smol-135m\n"
RETIRED = "apiVersion: sambanova.ai/v1alpha1\nkind: BundleTemplate\nmetadata: {name: old}\n"


def with_model(reference, more=""):
    return changed(PAIRS, f"    - model: {reference}\n      profile: smol-360m\n{more}{PAIRS}")


def with_pair(draft, tiers="", first_tiers=""):
    extra = f"    - {{draft: {draft}, target: {TARGET}, experts: {tiers or 'null'}}}\n"
    hidden = with_model("other", "      modelSettings: {routable: false}\n")
    return f"{hidden}      experts: {first_tiers}\n{extra}"


def experts(value):
    return f"{BUNDLE}      experts: {value}\n"


def batching(value, of=TARGET_PROFILE):
    return changed(of, f"{of}      batchingConfig: {value}\n")


# code, severity, the bundle, the text on the line reported, and words that the finding has
ALONE = [
    ("BND002", "error", BUNDLE + "---\nsizes: [1]\n", "sizes", "not a bundle"),
    ("BND003", "error", RETIRED, "apiVersion", "retired"),
    ("BND004", "warning", FRAGMENT, "spec:", "cannot be applied"),
    ("BND004", "warning", FRAGMENT.removeprefix("spec:\n"), "modelConfigs", "cannot be applied"),
    ("BND005", "error", changed("v1alpha1", "v1"), "apiVersion", "sambanova.ai/v1alpha1"),
    ("BND005", "error", changed("kind: ModelBundle", "kind: Modelbundel"), "kind", "ModelBundle"),
    ("BND005", "error", changed("kind: ModelBundle\n", ""), "apiVersion", "kind is missing"),
    ("BND005", "error", changed("name: smol-sd", "name: Smol_SD"), "Smol_SD", "smol-sd"),
    ("BND005", "error", changed("name: smol-sd", "name: " + "a" * 254), "name: a", "valid name"),
    ("BND005", "error", changed("name: smol-sd", "labels: {}"), "labels", "no metadata.name"),
    ("BND005", "error", changed("-sd\nspec", "-sd\n  namespace: a.b\nspec"), "a.b", "namespace"),
    ("BND006", "error", changed("routable: false", "routable: 'false'"), "routable", "quotes"),
    ("BND006", "error", changed("    - draft", "      draft"), "draft:", "must be a list"),
    ("BND006", "error", changed(f"      target: {TARGET}\n", ""), "draft:", "no target"),
    ("BND006", "error", with_override("''"), "source", "empty source"),
    ("BND006", "error", experts("8k"), "experts", "must be a list"),
    ("BND006", "error", HEADER + "spec:\n  modelConfigs: []\n" + "#", "modelConfigs", "empty"),
    ("BND007", "error", changed("Pairs:", "Pair:"), "Pair:", "Write specDecodingPairs"),
    ("BND007", "error", changed("modelConfigs", "model_configs"), "model_configs", "modelConfigs"),
    ("BND007", "error", changed("- draft:", "- darft:"), "darft", "Write draft"),
    (
        "BND007",
        "error",
        with_override(status="checkpointStatus: x"),
        "tStatus",
        "checkpoint_status",
    ),
    ("BND007", "error", changed("        routable", "      routable"), "routable", "modelSettings"),
    ("BND007", "error", changed("  specDec", "specDec"), "specDec", "Move it under spec"),
    (
        "BND007",
        "error",
        changed(SETTINGS, SETTINGS + "      checkpointOverride: {}\n"),
        "checkpointOverride",
        "under spec.modelConfigs[].modelSettings, as checkpointOverrides",
    ),
    ("BND008", "warning", BUNDLE + "  priority: 3\n", "priority", "not a known one"),
    ("BND009", "warning", f"{BUNDLE}---\n{BUNDLE}", "apiVersion", "on line 2 too"),
    ("BND010", "error", with_model("Other-3.1:1"), "Other", "serving name"),
    ("BND010", "error", with_model("other:a:1:2"), "other", "name[:arch][:version]"),
    ("BND010", "error", with_model("'other:'"), "other", "name[:arch][:version]"),
    ("BND010", "error", changed(DRAFT_PROFILE, "profile: Smol\n"), "Smol", "profile"),
    ("BND011", "error", changed(f"      {DRAFT_PROFILE}", ""), f"model: {DRAFT}", "neither"),
    (
        "BND011",
        "error",
        changed(SETTINGS, SETTINGS + "      profileDefinition: {model_arch: x}\n"),
        f"model: {DRAFT}",
        "both",
    ),
    ("BND012", "error", with_model(f"{TARGET}:2"), ":2", "line 8"),
    (
        "BND012",
        "warning",
        changed(f"{TARGET}:1", f"{TARGET}:text:1", text=with_model(f"{TARGET}:vision")),
        ":vision",
        "line 8",
    ),
    ("BND013", "error", changed(f"draft: {DRAFT}", "draft: smollm2-135"), "draft:", f"{DRAFT}?"),
    ("BND013", "error", changed(f"target: {TARGET}", "target: big"), "target:", "The target"),
    ("BND014", "error", changed(f"draft: {DRAFT}", f"draft: {DRAFT}:1"), "draft:", "bare name"),
    ("BND015", "warning", changed(SETTINGS, ""), f"model: {DRAFT}", "routable: false"),
    ("BND015", "warning", changed("routable: false", "routable: yes"), "routable", "is routable"),
    (
        "BND016",
        "warning",
        changed(TARGET_PROFILE, TARGET_PROFILE + "      modelSettings: {routable: no}\n"),
        "routable: no",
        "not routable",
    ),
    ("BND017", "error", changed(f"draft: {DRAFT}", f"draft: {TARGET}"), "draft:", "itself"),
    ("BND018", "error", with_pair(DRAFT), "{draft", "already has"),
    ("BND018", "error", with_pair(DRAFT, "[4k, 8k]", "[8k]"), "{draft", "already has"),
    ("BND018", "warning", with_pair("other", "[4k]"), "{draft", "already has"),
    ("BND019", "error", experts("[8K]"), "experts", "Write 8k"),
    ("BND019", "error", experts("['4k, 8k']"), "experts", "not a sequence-length tier"),
    ("BND019", "warning", experts("[]"), "experts", "empty"),
    ("BND019", "warning", experts("[448]"), "experts", '"448"'),
    ("BND019", "warning", experts("[8k, 8k]"), "experts", "twice"),
    (
        "BND019",
        "error",
        batching("{4k: {batch_sizes: [1]}}") + "      experts: [8k]\n",
        "experts",
        "Its tiers are 4k",
    ),
    ("BND020", "error", batching("[8k]"), "batchingConfig", "neither"),
    ("BND020", "error", batching("{long: {batch_sizes: [1]}}"), "long", "tier"),
    ("BND020", "error", batching("{8k: {batch_size: [1]}}"), "8k", '"batch_size"'),
    ("BND020", "error", batching("{8k: {batch_sizes: [0]}}"), "8k", "positive"),
    ("BND020", "error", batching("{8k: {batch_sizes: '*', is_default: '1'}}"), "8k", "is_default"),
    ("BND021", "error", with_override("/data/draft"), "source", "local path"),
    ("BND021", "error", with_override("hf://org/name"), "source", "neither"),
    ("BND021", "error", with_override("gcs://models/a"), "source", "Write gs://models/a"),
    ("BND021", "error", with_override("gs:/models/a"), "source", "Write gs://models/a"),
    ("BND021", "error", with_override("NFS://host/a"), "source", "Write nfs://host/a"),
    ("BND021", "error", with_override("https://storage.googleapis.com/m/a"), "source", "gs://m/a"),
    ("BND021", "error", with_override("gs://"), "source", "no folder"),
    ("BND021", "error", with_override("gs://BUCKET/a"), "source", "bucket"),
    ("BND021", "error", with_override("gs://models/a/config.json"), "source", "names a file"),
    ("BND021", "error", with_override("'gs://models/a '"), "source", "space"),
    ("BND022", "error", with_override("gs://<BUCKET_NAME>/a"), "source", "<BUCKET_NAME>"),
    ("BND022", "error", with_override("nfs://ADDRESS"), "source", "placeholder ADDRESS"),
    ("BND022", "error", with_override("nfs://HOST/models/a"), "source", "placeholder HOST"),
    ("BND022", "error", with_override("gs://models/PATH"), "source", "placeholder PATH"),
    ("BND022", "error", with_override("nfs://…"), "source", "placeholder …"),
    ("BND022", "error", with_override("gs://models/${RUN}"), "source", "${RUN}"),
    ("BND022", "error", changed(DRAFT_PROFILE, "profile: <PROFILE>\n"), "<PROFILE>", "<PROFILE>"),
    (
        "BND022",
        "error",
        f"{BUNDLE}---\n" + changed("stock-models/smollm2-135m", "<B>/a", text=RESOURCES),
        "<B>",
        "<B>",
    ),
    (
        "BND023",
        "error",
        with_override(status="checkpoint_status: Stabel"),
        "Stabel",
        "Write stable",
    ),
    ("BND023", "warning", with_override(status="checkpoint_status: old"), "old", "not stable"),
    ("BND023", "warning", with_override(status=""), "source", "no checkpoint_status"),
    ("BND024", "info", changed(PAIRS, ""), "modelConfigs", "no models"),
]
AGAINST_RESOURCES = [
    ("BND019", "error", experts("[4k, 16k]"), "experts", "Its tiers are 4k, 8k"),
    ("BND030", "error", with_model("smollm2-360m-instrct"), "instrct", f"mean {TARGET}"),
    ("BND031", "error", with_model("smol-chat"), "smol-chat", f"Write {TARGET}"),
    ("BND031", "error", with_model("SmolLM2-135M-Base:1"), "Base", f"Write {DRAFT}"),
    ("BND031", "error", changed(f"target: {TARGET}", "target: smol-chat"), "smol-chat", TARGET),
    ("BND032", "error", changed(f"{DRAFT}:1", f"{DRAFT}:2"), ":2", f"{DRAFT}:smol-135m:1"),
    ("BND032", "error", changed(f"{DRAFT}:1", f"{DRAFT}:llama:1"), ":llama", '"llama:1"'),
    ("BND033", "error", changed(DRAFT_PROFILE, "profile: smol-135\n"), "smol-135\n", "smol-135m"),
    ("BND034", "error", changed("360m-sd", "360m"), "profile: smol-360m", "have it: smol-360m-sd"),
    (
        "BND034",
        "error",
        changed(TARGET_PROFILE, "profileDefinition: {model_arch: smol-360m}\n"),
        f"model: {TARGET}",
        "lacks the speculative_decoding",
    ),
    (
        "BND035",
        "warning",
        batching("{4k: {batch_sizes: [1]}}", DRAFT_PROFILE),
        "draft:",
        "covers 1 of the target's 3 configurations. It lacks 4k at batch 4; 8k at batch 1",
    ),
    ("BND036", "warning", with_model(DRAFT), "profile: smol-360m\n", "checkpoints for smol-135m"),
    ("BND037", "warning", batching("fastest"), "fastest", "It has recommended"),
    ("BND037", "warning", batching("{8k: {batch_sizes: [1, 4]}}"), "8k", "lacks 8k at batch 4"),
]
CLEAN_ALONE = [
    with_model("outside-the-pair.v2:1"),
    with_override(),
    with_override("nfs://filer/export/my draft", "checkpoint_status: preview"),
    with_override("nfs://HOST01/ADDRESS/XPATH"),
    with_override("gs://my_models.example.com/safetensors/"),
    with_pair("other", "[4k]", "[8k, '448', 10t]"),
    with_pair(DRAFT, "[4k]", "[8k]"),
    changed("name: smol-sd", "name: " + "a" * 253),
    f"{BUNDLE}---\n{changed('BundleTemplate', 'Pef', text=RETIRED)}",
    changed(SETTINGS, SETTINGS + "        checkpointOverrides: {}\n        properties: {any: 1}\n"),
    BUNDLE + "  skip_legalizer: true\nstatus: {conditions: []}\n",
    f"{BUNDLE}---\n{changed('name: smol-sd', 'name: second')}",
    f"{BUNDLE}---\n{changed('sambanova.ai/v1alpha1', 'trust.example.com/v1', text=RETIRED)}",
]
CLEAN_AGAINST_RESOURCES = [
    changed(f"{DRAFT}:1", DRAFT),
    changed(f"{DRAFT}:1", f"{DRAFT}:smol-135m"),
    changed(f"{DRAFT}:1", f"{DRAFT}:smol-135m:1"),
    experts("[4k, '8192']"),
    batching("recommended"),
    batching("{8k: {batch_sizes: '*', is_default: true}}"),
    batching("{4k: {batch_sizes: [1, 4]}}", DRAFT_PROFILE) + "      experts: [4k]\n",
    changed(TARGET_PROFILE, "profileDefinition: {features: [speculative_decoding]}\n"),
]


@pytest.mark.parametrize(
    ("resources", "code", "severity", "text", "place", "words"),
    [
        pytest.param(resources, *case, id=f"{case[0]}-{index}")
        for resources, cases in ((None, ALONE), (RESOURCES, AGAINST_RESOURCES))
        for index, case in enumerate(cases)
    ],
)
def test_a_fault_is_reported_on_its_line(lint, resources, code, severity, text, place, words):
    result = lint(text, resources)
    finding = result.finding(code)
    assert (finding["severity"], finding["line"]) == (severity, line_of(text, place))
    assert words in finding["text"]
    assert result.exit_code == (1 if result.codes("error") else 0)


@pytest.mark.parametrize("index", range(len(CLEAN_ALONE)))
def test_a_near_miss_is_clean(lint, index):
    assert lint(CLEAN_ALONE[index]).json["findings"] == []


@pytest.mark.parametrize("index", range(len(CLEAN_AGAINST_RESOURCES)))
def test_a_near_miss_is_clean_against_the_resources(lint, index):
    assert lint(CLEAN_AGAINST_RESOURCES[index], RESOURCES).json["findings"] == []


@pytest.mark.parametrize("style", STYLES)
def test_every_style_is_the_same_bundle(lint, style):
    result = lint(STYLES[style], RESOURCES)
    assert result.exit_code == 0
    assert result.json["bundles"][0]["pairs"] == [
        {"draft": DRAFT, "target": TARGET, "experts": None}
    ]


def test_a_misspelt_required_key_is_one_finding(lint):
    assert lint(changed("- draft:", "- darft:")).codes() == {"BND007"}


def test_a_deployments_inline_bundle_is_checked(lint):
    spec = yaml.safe_load(changed(f"draft: {DRAFT}", "draft: absent"))["spec"]
    deployment = {**load(BUNDLE)[0], "kind": "ModelDeployment", "spec": {"models": spec}}
    assert lint(yaml.safe_dump(deployment)).codes() == {"BND013"}


@pytest.mark.parametrize("text", ["", "# later\n", "just words", CONFIG_MAP, RESOURCES])
def test_a_file_without_a_bundle_does_not_pass(lint, text):
    result = lint(text)
    assert (result.exit_code, result.codes()) == (1, {"BND002"})


def test_what_needs_resources_is_skipped_not_passed(lint):
    def skipped(result):
        return {c["code"] for c in result.json["checks"] if c["status"] == "skipped"}

    profiles = yaml.safe_dump_all(r for r in load(RESOURCES) if r["kind"] == "ModelProfile")
    assert skipped(lint(BUNDLE)) == {f"BND0{number}" for number in (*range(30, 37), 41, 42)}
    assert skipped(lint(BUNDLE, profiles)) == {
        "BND030",
        "BND031",
        "BND032",
        "BND036",
        "BND041",
        "BND042",
    }
    assert skipped(lint(BUNDLE, RESOURCES)) == set()


def test_a_model_beside_the_bundle_counts_but_is_not_the_whole_catalogue(lint):
    own = yaml.safe_dump({**load(RESOURCES)[0], "metadata": {"name": "mine"}})
    assert lint(f"{own}---\n{with_model('mine:1')}", RESOURCES).exit_code == 0
    assert lint(f"{own}---\n{with_model('mine:1')}").exit_code == 0
    assert lint(f"{own}---\n{with_model('mine:2')}").codes() == {"BND032"}


def test_a_model_of_another_namespace_does_not_count(lint):
    bundle = changed("name: smol-sd\n", "name: smol-sd\n  namespace: prod\n")
    for namespace, codes in (("prod", set()), ("test", {"BND030"})):
        moved = changed(f" {DRAFT}\n", f" {DRAFT}\n      namespace: {namespace}\n", text=RESOURCES)
        assert lint(bundle, moved).codes() == codes


@pytest.mark.parametrize(
    ("resources", "code"),
    [
        ("kind: List\nitems: []", "BND038"),
        ("\n", "BND038"),
        ("a: [", "BND001"),
        (changed("kind: List", "kind: list", text=RESOURCES), "BND005"),
        (RESOURCES.replace("ModelProfile", "Modelprofle"), "BND005"),
        (changed(f"name: {DRAFT}", "name: Small", text=RESOURCES), "BND005"),
    ],
)
def test_unusable_resources_mean_could_not_check(lint, resources, code):
    result = lint(BUNDLE, resources)
    assert (result.exit_code, result.codes()) == (2, {code})


def test_an_unreadable_file_does_not_hide_the_others(cli_json, save, tmp_path):
    good, missing = save(BUNDLE), tmp_path / "missing.yaml"
    result = cli_json("bundle", "lint", missing, tmp_path, good)
    assert (result.exit_code, result.codes()) == (2, {"CKP001", "RUN001"})
    assert [bundle["file"] for bundle in result.json["bundles"]] == [str(good)]


def test_standard_input_is_read_once(cli_json, monkeypatch):
    text = changed(f"draft: {DRAFT}", "draft: absent")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode("utf-16"))))
    finding = cli_json("bundle", "lint", "-").finding("BND013")
    assert (finding["subject"], finding["line"]) == ("<stdin>", line_of(text, "absent"))
    assert cli_json("bundle", "lint", "-", "--resources", "-").codes() == {"RUN001"}


def test_a_terminal_is_not_waited_for(cli_json, monkeypatch):
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True, raising=False)
    assert "nothing is piped" in cli_json("bundle", "lint", "-").finding("RUN001")["message"]


def test_strict_and_ignore_decide_the_verdict(lint):
    assert lint(FRAGMENT, None, "--strict").exit_code == 1
    assert lint(FRAGMENT, None, "--strict", "--ignore", "BND004").exit_code == 0


@pytest.mark.parametrize(
    ("format", "place"),
    [
        *(("text", "bundle.yaml:16"), ("markdown", "16"), ("junit", "16")),
        *(("github", "line=16"), ("sarif", '"startLine": 16')),
    ],
)
def test_every_format_gives_the_line(cli, save, format, place):
    file = save(changed(f"target: {TARGET}", "target: big"))
    result = cli("bundle", "lint", file, "--format", format)
    assert result.exit_code == 1
    assert "BND013" in result.out
    assert place in result.out


def _places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from _places(child)


@settings(deadline=None, max_examples=120, suppress_health_check=list(HealthCheck))
@given(st.data(), st.sampled_from([None, True, 7, "", ":", [], [None], [[]], {}, {"a": {}}]))
def test_a_value_of_any_type_anywhere_gives_a_report(save, data, junk):
    text = changed(
        TARGET_PROFILE, f"{TARGET_PROFILE}      batchingConfig: recommended\n", text=with_override()
    )
    bundle, resources = load(text + "      experts: [4k]\n"), load(RESOURCES)
    holder, key = data.draw(st.sampled_from(list(_places(bundle + resources))))
    holder[key] = junk
    files = save(yaml.safe_dump_all(bundle)), save(yaml.safe_dump_all(resources), "r.yaml")
    report = lint_bundles(files[0], resources=files[1:])
    assert all(finding.code.startswith("BND") and finding.line for finding in report.findings)


@pytest.mark.parametrize(
    ("names", "warned"),
    [
        (["smol-ds"], True),
        (["SMOL-SD"], True),
        (["other"], False),
        (["smol-sd", "smol-sd2"], False),
    ],
)
def test_a_deployment_that_nearly_names_the_bundle_is_pointed_out(lint, names, warned):
    deployments = [
        {"kind": "ModelDeployment", "metadata": {"name": f"d{n}"}, "spec": {"bundle": name}}
        for n, name in enumerate(names)
    ]
    result = lint(f"{BUNDLE}---\n{yaml.safe_dump_all(deployments)}")
    assert result.codes("warning") == ({"BND025"} if warned else set())


def edited_resources(name, change):
    resources = load(RESOURCES)
    change(next(r["spec"] for r in resources if r["metadata"]["name"] == name))
    return yaml.safe_dump_all(resources)


@pytest.mark.parametrize(
    ("suffix", "meant"),
    [("", ":smol-135m."), (":1", ":smol-135m:1."), (":smol-135m", None), (":smol-135m:1", None)],
)
def test_a_model_of_several_architectures_needs_one_whatever_its_profile(lint, suffix, meant):
    def add_arch(spec):
        spec["checkpoints"]["a-vision"] = {"versions": {"2": {"source": "gs://stock-models/v"}}}

    result = lint(changed(f"{DRAFT}:1", DRAFT + suffix), edited_resources(DRAFT, add_arch))
    assert result.codes() == ({"BND041"} if meant else set())
    assert not meant or result.finding("BND041")["hint"] == f"Write {DRAFT}{meant}"


@pytest.mark.parametrize(
    ("configs", "loads_8k"),
    [
        ({"recommended": ["4k"], "all": ["4k", "8k"]}, False),
        ({"recommended": ["4k", "8k"], "all": ["4k"]}, True),
        ({"all": ["4k"], "long": ["8k"]}, False),
        ({}, True),
    ],
)
def test_without_a_batching_config_the_operators_default_is_loaded(lint, configs, loads_8k):
    named = {name: {t: {"batch_sizes": [1]} for t in tiers} for name, tiers in configs.items()}
    resources = edited_resources("smol-360m-sd", lambda spec: spec.update(batchingConfigs=named))
    assert lint(experts("[8k]"), resources).codes() == (set() if loads_8k else {"BND019"})
    asked = batching("{8k: {batch_sizes: [1]}}") + "      experts: [8k]\n"
    assert lint(asked, resources).json["findings"] == []


def test_a_draft_covers_only_what_it_loads_by_default(lint):
    named = {"recommended": {"4k": {"batch_sizes": [1, 4]}}}
    resources = edited_resources("smol-135m", lambda spec: spec.update(batchingConfigs=named))
    assert "lacks 8k at batch 1" in lint(BUNDLE, resources).finding("BND035")["message"]


def test_speculative_programs_without_the_feature_are_a_warning(lint):
    result = lint(BUNDLE, edited_resources("smol-360m-sd", lambda spec: spec.pop("features")))
    assert (result.exit_code, result.codes("warning")) == (0, {"BND034"})


@pytest.mark.parametrize("per_bundle", [1, 1000])
def test_suggestions_for_unknown_names_take_work_in_proportion(lint, monkeypatch, per_bundle):
    def comparisons(pairs):
        resources, bundles = [], {}
        for n in range(pairs):
            for kind in ("Model", "ModelProfile"):
                resources.append({"kind": kind, "metadata": {"name": f"known-{n}"}, "spec": {}})
            spec = bundles.setdefault(
                n // per_bundle, {"modelConfigs": [], "specDecodingPairs": []}
            )
            spec["modelConfigs"].append({"model": f"unknown-{n}", "profile": f"unknown-{n}"})
            spec["specDecodingPairs"].append({"draft": f"absent-{n}", "target": f"unknown-{n}"})
        texts = [{"kind": "ModelBundle", "spec": spec} for spec in bundles.values()]
        compared.clear()
        result = lint(yaml.safe_dump_all(texts), yaml.safe_dump_all(resources))
        assert "Did you mean known-0" in result.finding("BND030")["hint"]
        assert sum(f["code"] == "BND030" for f in result.json["findings"]) == pairs
        return len(compared)

    compared, set_first = [], difflib.SequenceMatcher.set_seq1
    monkeypatch.setattr(
        difflib.SequenceMatcher, "set_seq1", lambda *a: (compared.append(1), set_first(*a))
    )
    assert comparisons(60) <= 3.2 * comparisons(20)
