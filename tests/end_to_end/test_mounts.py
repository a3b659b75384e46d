"""Real mounts, made in a mount namespace that ends with the test."""

import os
import sys

import pytest

from tests.support.checkpoints import config, make_checkpoint
from tests.support.project import run

pytestmark = pytest.mark.system
PRELUDE = """
draftdock() { "$0" -m draftdock "$@"; }
convert() { draftdock convert --checkpoint_path source --max_shard_size 1MB --output_path "$@"; }
mkdir reference mounted
mount -t tmpfs tmpfs reference
convert reference/output
"""


@pytest.fixture
def in_namespace(tmp_path):
    make_checkpoint(tmp_path / "source", config(256, 512, 4))
    make_checkpoint(tmp_path / "other", config(256, 512, 4), seed=1)
    as_root = ["sudo"] if os.geteuid() else []
    return lambda script: run(
        *as_root,
        "unshare",
        "--mount",
        "bash",
        "-ec",
        PRELUDE + script,
        sys.executable,
        cwd=tmp_path,
    )


def test_an_output_that_is_a_mount_point(in_namespace):
    printed = in_namespace("""
        mount -t tmpfs tmpfs mounted
        draftdock convert --checkpoint_path other --output_path mounted
        convert mounted --force
        diff -r reference/output mounted && echo identical
    """)
    assert "identical" in printed


def test_a_disk_that_is_too_small_or_fills_up(in_namespace):
    printed = in_namespace("""
        mount -t tmpfs -o size=2m tmpfs mounted
        convert mounted/output || echo "before: exit $?"
        mount -o remount,size=12m mounted
        "$0" - <<'END' || echo "midway: exit $?"
import draftdock, os, sys
def fill(done, total):
    if done > total / 2 and not os.path.exists("mounted/filler"):
        os.system("cat /dev/zero > mounted/filler")
try:
    draftdock.convert("source", "mounted/output", max_shard_size=10**6, workers=1, progress=fill)
except draftdock.DraftdockError as error:
    print(error)
    sys.exit(draftdock.Report("convert", error.findings).exit_code)
END
        rm mounted/filler
        convert mounted/output 2>&1
        diff -r reference/output mounted/output && echo identical
    """)
    for words in (
        "CKP083",
        "before: exit 2",
        "No space left",
        "midway: exit 2",
        "Resuming",
        "identical",
    ):
        assert words in printed


def test_four_parts_on_a_fuse_mount_that_refuses_chmod(in_namespace):
    printed = in_namespace("""
        mkdir backing && mount -t tmpfs tmpfs backing
        bindfs --chmod-deny --chown-deny backing mounted
        trap 'umount mounted' EXIT
        for part in 0 1 2 3; do convert mounted/output --part $part/4 & done
        wait
        diff -r reference/output backing/output && echo identical
    """)
    assert (printed.count("Wrote mounted/output"), printed.count("PASS")) == (1, 5)
    assert "identical" in printed
