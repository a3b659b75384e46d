import pytest

from tests.support.bundles import DRAFT, EXAMPLES, RESOURCES, SOURCE, TARGET, load, with_override
from tests.support.http import Reply
from tests.support.kubernetes import api_path, verdict

PATH = api_path("ModelBundle", "smol-sd")
(DEPLOYMENT,) = load((EXAMPLES / "deployment.yaml").read_text())


def applied(status, generation=2):
    (bundle,) = load(with_override())
    metadata = {"name": "smol-sd", "generation": generation}
    return Reply(body={**bundle, "metadata": metadata, "status": status})


def condition(status, reason, type="Valid", **more):
    return {"type": type, "status": status, "reason": reason, **more}


@pytest.fixture
def status(api, cli_json):
    api.hold([*load(RESOURCES), DEPLOYMENT])

    def read(*replies, wait=0):
        api.on(PATH, *replies)
        return cli_json("bundle", "status", "smol-sd", "--wait", wait)

    return read


def test_a_valid_bundle_shows_its_deployments_and_serving_names(status, cli):
    figures = {"ddr": "0.31", "hbm_resident": 0.5, "host": "12%", "other": "n/a"}
    report = status(applied(verdict(2, utilization=figures))).json
    assert (report["verdict"], report["state"], report["findings"]) == ("pass", "valid", [])
    shares = {"ddr": 0.31, "hbm_resident": 0.5, "host": 0.12, "other": "n/a"}
    assert report["legalizer"]["utilization"] == shares
    assert report["deployments"][0]["groups"] == [{"name": "default", "min_replicas": 1}]
    assert [(m["model"], m["roles"], m["routable"], m["override"]) for m in report["models"]] == [
        (TARGET, ["target"], True, None),
        (DRAFT, ["draft"], False, SOURCE),
    ]
    text = cli("bundle", "status", "modelbundle.sambanova.ai/smol-sd").out
    assert "ddr 31%, hbm_resident 50%" in text
    assert "--serving_name SmolLM2-360M-Instruct" in text


OLD_ERRORS = {"legalizerInfo": {"errors": ["from before"]}}


@pytest.mark.parametrize(
    ("written", "state", "codes"),
    [
        (None, "pending", {"BND063"}),
        (verdict(1), "pending", {"BND063"}),
        (verdict(1, valid=False, errors=["from before"]), "pending", {"BND063"}),
        ({**verdict(None), "observedGeneration": 1}, "pending", {"BND063"}),
        ({**verdict(1), "observedGeneration": 2}, "pending", {"BND063"}),
        ({**OLD_ERRORS, "observedGeneration": 1}, "pending", {"BND063"}),
        ({**verdict(None), "observedGeneration": "2"}, "valid", set()),
        (verdict(None), "valid", {"BND064"}),
        (verdict(2, warnings=["tight"]), "valid", {"BND062"}),
        (verdict(2, errors="DDR is full"), "invalid", {"BND061"}),
        (verdict(2, status="Failed", errors=[]), "invalid", {"BND061"}),
        (verdict(2, status="Legalizer failed"), "invalid", {"BND061"}),
        (verdict(2, status="NotLegal"), "invalid", {"BND061"}),
        (verdict(2, status=False), "invalid", {"BND061"}),
        (verdict(1, status="Failed"), "pending", {"BND063"}),
        (verdict(2, status="InProgress"), "pending", {"BND063"}),
        (verdict(2, status="Passed with no errors"), "valid", set()),
        (verdict(2, valid=False), "invalid", {"BND060"}),
        (verdict(2, valid=False, errors=[{"message": "full"}]), "invalid", {"BND060", "BND061"}),
    ],
)
def test_only_a_verdict_on_the_current_spec_counts(status, written, state, codes):
    result = status(applied(written))
    assert (result.json["state"], {f["code"] for f in result.json["findings"]}) == (state, codes)
    assert result.exit_code == {"valid": 0, "invalid": 1, "pending": 2}[state]


SUCCEEDED = condition("True", "ValidationSucceeded")


@pytest.mark.parametrize(
    ("conditions", "state"),
    [
        ([condition("False", "ValidationInProgress")], "pending"),
        ([condition("True", "ValidationInProgress")], "pending"),
        ([condition("Unknown", "")], "pending"),
        ([condition("True", "Scheduled", "Ready")], "pending"),
        ([condition(True, "ValidationSucceeded")], "valid"),
        ([condition("False", "NoPods", "Ready"), SUCCEEDED], "valid"),
        ([condition("False", "NoError", "Failed"), SUCCEEDED], "valid"),
        ([condition("False", "Failed", "Ready", observedGeneration=0), SUCCEEDED], "valid"),
        ([SUCCEEDED, condition("False", "LegalizerError", "Legalized")], "invalid"),
        ([SUCCEEDED, condition("True", "OutOfMemory", "Failed")], "invalid"),
    ],
)
def test_every_condition_is_read_for_what_it_says(status, conditions, state):
    assert status(applied({"conditions": conditions}, generation=1)).json["state"] == state


def test_the_legalizers_earlier_errors_are_not_shown_while_it_runs_again(status):
    running = {"conditions": [condition("False", "ValidationInProgress")], **OLD_ERRORS}
    result = status(applied(running))
    assert (result.codes(), result.json["legalizer"]) == ({"BND063"}, None)


def test_waiting_outlasts_an_old_verdict_and_an_outage(status):
    outage = [Reply(503)] * 4 + [Reply(drop=True)]
    result = status(applied(verdict(1)), *outage, applied(verdict(2, valid=False)), wait=30)
    assert result.codes() == {"BND060"}
    assert result.err.count("Waiting: The status is about generation 1") == 1


def test_waiting_ends_without_a_pass(status):
    result = status(applied(verdict(1)), wait=0.05)
    assert result.exit_code == 2
    assert "generation 2 (waited 0.05 s)" in result.finding("BND063")["message"]


def test_a_missing_bundle_gets_the_nearest_name(api, cli_json):
    api.on(api_path("ModelBundle", "smol"), Reply(404, {"details": {"name": "smol"}}))
    result = cli_json("bundle", "status", "smol", "--wait", 30)
    assert (result.exit_code, result.codes()) == (2, {"BND054"})
    assert "Did you mean smol-sd?" in result.finding("BND054")["hint"]


@pytest.mark.parametrize("arguments", [("../secrets",), ("a", "-n", "a/b"), ("a", "--wait", "nan")])
def test_a_name_that_is_none_is_not_sent(api, cli_json, arguments):
    assert (cli_json("bundle", "status", *arguments).codes(), api.requests) == ({"RUN001"}, [])


def test_a_bundle_that_nothing_deploys_says_so(status, api):
    api.hold([{**DEPLOYMENT, "spec": {"bundle": "another"}}])
    result = status(applied(verdict(2)))
    assert (result.exit_code, result.codes("info")) == (0, {"BND065"})


@pytest.mark.parametrize(("generation", "codes"), [(3, {"BND066"}), (2, set())])
def test_a_rejected_deployment_fails_unless_that_is_old_news(status, api, generation, codes):
    metadata = {"name": "smol", "generation": 3}
    api.hold([{**DEPLOYMENT, "metadata": metadata, "status": verdict(generation, valid=False)}])
    assert status(applied(verdict(2))).codes() == codes


def test_the_bundles_verdict_is_shown_when_deployments_are_denied(status, api):
    api.on(api_path("ModelDeployment"), Reply(403))
    result = status(applied(verdict(2)))
    assert (result.exit_code, result.codes(), result.json["state"]) == (2, {"BND052"}, "valid")
