"""`probe` against a server that really speculates: llama.cpp, with and without the draft."""

import re

import pytest

from scripts.compare_assisted_generation import PROMPTS
from tests.support.gguf import llama_server, write_smollm2_pair

pytestmark = pytest.mark.system


def test_the_acceptance_is_the_servers_own_count(cli_json, tmp_path):
    target, draft = write_smollm2_pair(tmp_path)
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS[:2]))
    flags = ("--prompts", tmp_path / "prompts.txt", "--requests", 2, "--max_new_tokens", 16)
    with llama_server(target, draft) as paired, llama_server(target) as alone:
        servers = ("--server", paired.url, "--baseline_server", alone.url)
        result = cli_json("probe", *servers, "--serving_name", "target", *flags)
        logged = re.findall(r"(\d+) accepted / +(\d+) generated", paired.log.read_text())
    report = result.json
    assert (result.exit_code, len(logged)) == (0, 3), result.out
    accepted, drafted = (sum(int(row[column]) for row in logged[1:]) for column in (0, 1))
    assert (report["acceptance"]["accepted"], report["acceptance"]["drafted"]) == (
        accepted,
        drafted,
    )
    assert 0 < accepted < drafted
    assert (report["completion_tokens"], report["baseline"]["acceptance"]) == (32, None)
    low, high = report["speedup_interval"]
    assert low <= report["speedup"] <= high
    assert report["implied_cost_ratio"] is not None
