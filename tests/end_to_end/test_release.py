"""`release --apply` with a real API server. The operator and the inference API are stand-ins."""

import contextlib
import json
import shutil
import threading
import time

import httpx
import pytest

from draftdock.kube.cluster import Cluster, connect
from tests.support.bundles import BUNDLE, EXAMPLES, RESOURCES
from tests.support.checkpoints import config, load_tensors, make_checkpoint, save_tensors
from tests.support.downloads import download
from tests.support.gcs import BUCKET
from tests.support.gcs_emulator import running_emulator
from tests.support.http import Reply, Server, events, model_list
from tests.support.kubernetes import NAMESPACE, running_cluster, verdict
from tests.support.releases import Project, having

pytestmark = pytest.mark.system


class Platform:
    """Judges each new generation of the bundle, restarts its deployment, and sets the speed."""

    def __init__(self, cluster, stack):
        self.cluster, self.stack = cluster, stack
        self.valid, self.restarts, self.next_delay = True, True, 0.002
        self._stop = threading.Event()

    def serve(self, delay):
        words = [{"choices": [{"delta": {"content": "word "}}]}, delay] * 6
        last = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
        last["usage"] = {"completion_tokens": 6}
        self.stack.on("/v1/chat/completions", events(*words, last, "[DONE]"))

    @property
    def bundle(self):
        return json.loads(self.cluster.kubectl("get", "modelbundle", "smol-sd", "-o", "json"))

    @property
    def source(self):
        settings = self.bundle["spec"]["modelConfigs"][1]["modelSettings"]
        return settings.get("checkpointOverrides", {}).get("checkpoint", {}).get("source")

    def _operate(self):
        seen = 0
        with connect(Cluster(NAMESPACE)) as connection:
            while not self._stop.wait(0.1):
                live = connection.get("ModelBundle", "smol-sd")
                generation = live.node.get("metadata", "generation").data
                if generation == seen:
                    continue
                seen = generation
                self.cluster.set_status("modelbundle/smol-sd", verdict(generation, self.valid))
                if self.valid and self.restarts:
                    self.serve(self.next_delay)
                    since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(generation))
                    ready = {"type": "Ready", "status": "True", "lastTransitionTime": since}
                    self.cluster.set_status("modeldeployment/smol", {"conditions": [ready]})

    @contextlib.contextmanager
    def operating(self):
        self.serve(self.next_delay)
        thread = threading.Thread(target=self._operate)
        thread.start()
        try:
            while "status" not in self.bundle:
                time.sleep(0.1)
            yield self
        finally:
            self._stop.set()
            thread.join()


@pytest.fixture
def stored(monkeypatch):
    """Starts the storage emulator. Lists the names in its bucket."""
    with running_emulator() as url:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
        listing = f"{url}/storage/v1/b/{BUCKET}/o"
        yield lambda: sorted(item["name"] for item in httpx.get(listing).json()["items"])


@pytest.fixture
def platform(tmp_path_factory, monkeypatch):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster, Server() as stack:
        cluster.install_kinds()
        for text in (RESOURCES, BUNDLE, (EXAMPLES / "deployment.yaml").read_text()):
            cluster.apply(text)
        monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
        monkeypatch.setattr("draftdock.commands.bundle.polling.POLL_SECONDS", 0.1)
        stack.on("/v1/models", Reply(body=model_list(big=8192)))
        with Platform(cluster, stack).operating() as running:
            yield running


def test_from_init_to_an_applied_bundle_and_back(platform, stored, cli_json, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(download("HuggingFaceTB/SmolLM2-135M"), "draft")
    target = download("HuggingFaceTB/SmolLM2-360M-Instruct")
    assert (
        cli_json("convert", "--checkpoint_path", target, "--output_path", "target").exit_code == 0
    )
    (tmp_path / "bundle.yaml").write_text(BUNDLE)
    answered = {"prompt": "What is the capital of France?", "completion": "It is Paris."}
    (tmp_path / "traffic.jsonl").write_text(json.dumps(answered))
    cli_json(
        *("init", "--target_checkpoint_path", "target", "--draft_checkpoint_path", "draft"),
        *("--prompts", "traffic.jsonl", "--destination", f"gs://{BUCKET}/drafts"),
        *("--bundle", "bundle.yaml", "--namespace", NAMESPACE),
        *("--endpoint", platform.stack.url, "--serving_name", "big"),
    )

    def release(*flags, expect=0):
        result = cli_json("release", "--apply", *flags)
        assert result.exit_code == expect, result.json["findings"]
        return result

    first = release()
    assert having("skipped", first) == ["distill"]
    assert platform.source == first.json["sources"]["draft"]
    requests, version = len(platform.stack.requests), platform.bundle["metadata"]["resourceVersion"]
    assert having("done", release()) == []
    assert len(platform.stack.requests) == requests
    assert platform.bundle["metadata"]["resourceVersion"] == version

    tensors = load_tensors(tmp_path / "draft")
    tensors["model.norm.weight"] *= 1.02
    save_tensors(tmp_path / "draft", tensors)
    second = release()
    assert platform.source == second.json["sources"]["draft"] != first.json["sources"]["draft"]
    shutil.rmtree(tmp_path / ".draftdock")
    release("--rollback")
    assert platform.source == first.json["sources"]["draft"]

    generation, records = platform.bundle["metadata"]["generation"], stored()
    tensors["model.embed_tokens.weight"] = tensors["model.embed_tokens.weight"].roll(1, 0)
    save_tensors(tmp_path / "draft", tensors)
    broken = release(expect=1)
    assert having("failed", broken) == ["run"]
    assert stored() == records
    assert platform.bundle["metadata"]["generation"] == generation


def test_what_fails_on_the_cluster_is_undone_and_what_cannot_be_told_is_not(
    platform,
    stored,
    cli_json,
    tmp_path,
):
    make_checkpoint(tmp_path / "target", config(layers=12))
    make_checkpoint(tmp_path / "draft", config(layers=1))
    (tmp_path / "bundle.yaml").write_text(BUNDLE)
    tables = {
        "target": {"source": "target"},
        "draft": {"source": "draft"},
        "gates": {"run_weights": False, "min_measured_speedup": 0.3},
        "destination": {"uri": f"gs://{BUCKET}/drafts"},
        "bundle": {"file": "bundle.yaml", "namespace": NAMESPACE},
        "endpoint": {"url": platform.stack.url, "serving_name": "big", "requests": 8},
    }
    project = Project(tmp_path, cli_json, tables)

    def settle():
        while (
            platform.bundle["status"]["conditions"][0]["observedGeneration"]
            != platform.bundle["metadata"]["generation"]
        ):
            time.sleep(0.1)
        time.sleep(1)

    platform.valid = False
    refused = project.release("--apply", expect=1)
    assert (having("failed", refused), having("done", refused)[-1]) == (["apply"], "restore")
    assert (platform.source, project.bundle) == (None, BUNDLE)
    settle()

    platform.valid, platform.next_delay = True, 0.1
    slower = project.release("--apply", expect=1)
    assert (having("failed", slower), slower.json["release"]["outcome"]) == (["probe"], "restored")
    assert platform.source is None
    settle()

    platform.restarts = False
    project.set("bundle", wait_seconds=3)
    unseen = project.release("--apply", expect=2)
    assert (having("failed", unseen), "restore" in having("done", unseen)) == (["rollout"], False)
    assert platform.source == unseen.json["sources"]["draft"]

    platform.serve(0.002)
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2030-01-01T00:00:00Z"}
    platform.cluster.set_status("modeldeployment/smol", {"conditions": [ready]})
    finished = project.release("--apply")
    assert "baseline" in having("unchanged", finished)
    assert finished.json["release"]["outcome"] == "applied"
    assert finished.json["comparison"][-1]["now"] > 2
