import os
from pathlib import Path

import pytest

from draftdock.system import cgroups, container


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """Be in the container, with a mount table of real folders. Returns a function that adds one."""
    table, read_only = tmp_path / "mountinfo", set()
    system = ("/", "/proc", "/dev/shm", "/sys/fs/cgroup", "/etc/hosts")
    table.write_text("".join(f"7 1 0:5 / {point} rw - overlay overlay rw\n" for point in system))
    monkeypatch.setattr(container, "_MOUNT_TABLE", table)
    monkeypatch.setenv("DRAFTDOCK_CONTAINER", "1")
    monkeypatch.setattr("os.access", lambda path, mode: Path(path) not in read_only)
    monkeypatch.chdir(tmp_path)

    def add(name, writable=True):
        folder = tmp_path / name
        folder.mkdir(parents=True)
        read_only.update([] if writable else [folder])
        point = str(folder).replace(" ", r"\040")
        with open(table, "a") as file:
            file.write(f"9 7 8:1 /home/me {point} rw shared:1 - ext4 /dev/sda1 rw\n")
        return folder

    return add


def test_the_hint_lists_the_users_mounts_and_not_the_runtimes(mount):
    assert container.path_hint().endswith("Mounts seen here: none.")
    first, second = mount("data"), mount("my models")
    assert container.path_hint().endswith(f"Mounts seen here: {first}, {second}.")


def test_outside_our_image_paths_are_ordinary(mount, monkeypatch, tmp_path):
    work = mount("work")
    monkeypatch.delenv("DRAFTDOCK_CONTAINER")
    assert container.path_hint() is None
    assert not container.would_vanish(tmp_path / "out")
    assert container.cache_folder("cache", [work / "draft"]) == tmp_path / "cache"


def test_only_a_path_on_a_mount_lasts(mount, tmp_path):
    work = mount("work")
    (work / "link").symlink_to(tmp_path)
    assert not container.would_vanish(work / "new/out")
    assert not container.would_vanish(Path("work/out"))
    assert container.would_vanish(tmp_path / "workshop")
    assert container.would_vanish(work / "link/out")


def test_a_relative_cache_goes_on_the_drafts_mount_else_the_targets(mount):
    drafts, targets, closed = mount("drafts"), mount("targets"), mount("closed", writable=False)
    nested = mount("drafts/team")
    for draft, expected in [
        (drafts / "a", drafts),
        (nested / "a", nested),
        (nested / "../a", drafts),
        ("drafts/a", drafts),
        (closed / "a", targets),
        ("gs://models/a", targets),
    ]:
        assert container.cache_folder("cache", [draft, targets / "b"]) == expected / "cache"


def test_without_a_local_checkpoint_it_still_lands_on_a_mount(mount, monkeypatch, tmp_path):
    remote = ["gs://models/a", "hf://acme/b"]
    assert container.cache_folder("cache", remote) == tmp_path / "cache"
    mount("closed", writable=False)
    data, work = mount("data"), mount("work")
    assert container.cache_folder("cache", remote) == data / "cache"
    monkeypatch.chdir(work)
    assert container.cache_folder("cache", remote) == work / "cache"


def test_an_absolute_cache_stays_where_it_is(mount):
    assert container.cache_folder("/var/cache/x", [mount("work") / "a"]) == Path("/var/cache/x")


@pytest.mark.parametrize("writable", [True, False])
def test_the_default_cache_needs_no_writable_home(mount, monkeypatch, writable):
    home = mount("home", writable)
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / ".cache"))
    expected = home / ".cache/draftdock" if writable else Path(f"/dev/shm/draftdock-{os.getuid()}")
    assert container.cache_folder(None) == expected


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "10000 100000"}, 1),
        ({"cpu.max": "6400000 100000"}, 16),
        ({"pods/cpu.max": "200000 100000", "pods/job/cpu.max": "400000 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_the_tightest_quota_caps_the_cores(tmp_path, monkeypatch, files, cores):
    for name, text in {"own": "0::/pods/job", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cgroups, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cgroups, "_OWN_CGROUP", tmp_path / "own")
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(16)), raising=False)
    assert cgroups.cpu_limit() == cores
