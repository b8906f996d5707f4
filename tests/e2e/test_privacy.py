"""Caches and staged writes are their user's alone, and no object is more open than its file."""

import os
import stat
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.mounting import Mounter
from harness.python import Python
from lab.job import Job
from lab.states import States

STRANGER = 61009
HOME = f"railyard-{os.geteuid()}"

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to play other users")


def mode_of(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def lone_job(cached_job: Job) -> Job:
    """Its cache lies in a folder like /dev/shm, and its umask hides nothing."""
    job = replace(cached_job.on("a"), wrapper=("sh", "-c", 'umask 0; exec "$@"', "sh"))
    job.cache("a").parent.mkdir()
    job.cache("a").parent.chmod(0o1777)
    return job


@pytest.mark.parametrize("mode_before", [None, 0o755])
def test_a_cache_is_closed_to_others(lone_job: Job, tmp_path: Path,
                                     mode_before: int | None) -> None:
    base = lone_job.cache("a")
    if mode_before:
        (base / HOME).mkdir(parents=True)
        (base / HOME).chmod(mode_before)
    lone_job.succeed(States(tmp_path, (100,)).write("one"))
    assert os.listdir(base) == [HOME] and mode_of(base / HOME) == 0o700
    assert list(base.rglob("state-0"))


@as_root
@pytest.mark.parametrize("planted", ["folder", "link", "base", "base link", "open folder"])
def test_what_another_user_made_first_is_refused(railyard: Railyard, lone_job: Job, tmp_path: Path,
                                                 planted: str) -> None:
    base, loot = lone_job.cache("a"), tmp_path / "loot"
    loot.mkdir()
    trap = base if planted.startswith("base") else base / HOME
    if trap != base:
        base.mkdir()
        base.chmod(0o1777)
    if planted.endswith("link"):
        trap.symlink_to(loot)
    else:
        trap.mkdir()
        trap.chmod(0o777)
    if planted != "open folder":
        os.lchown(trap, STRANGER, STRANGER)

    outcome = lone_job.run("init")
    assert outcome.failures == [["init"]] and str(trap) in outcome.messages[0]
    assert str(trap) in railyard.fails(Exit.DENIED, "scavenge", base, "box")
    assert os.listdir(trap) == []


@as_root
def test_staged_writes_have_no_name_even_in_a_strangers_folder(mount: Mounter,
                                                               tmp_path: Path) -> None:
    staging = tmp_path / "staging"
    staging.mkdir()
    staging.chmod(0o777)
    os.chown(staging, STRANGER, STRANGER)
    careless = replace(mount, railyard=mount.railyard.under("sh", "-c", 'umask 0; exec "$@"', "sh"))
    folder = careless("box", "--staging", staging)
    (daemon,) = mount.daemons(folder)
    with open(folder / "secret", "wb", buffering=0) as file:
        file.write(b"uncommitted")
        staged = []
        for link in Path(f"/proc/{daemon}/fd").iterdir():
            with suppress(FileNotFoundError):
                if link.readlink().parent == staging:
                    staged.append(link.stat())
        assert {(stat.S_IMODE(each.st_mode), each.st_nlink) for each in staged} == {(0o600, 0)}
        assert os.listdir(staging) == []


def modes_of_objects(store: Path, content: bytes) -> set[int]:
    return {mode_of(path) for path in store.rglob("*")
            if path.is_file() and content in path.read_bytes()}


@pytest.mark.parametrize("pooled", [False, True])
def test_an_edits_object_has_the_readers_of_its_file(railyard: Railyard, mount: Mounter,
                                                     tmp_path: Path, pooled: bool) -> None:
    store = tmp_path / "store"
    if pooled:
        railyard("pool", "create", store / "home", "--target", store / "a", "--target", store / "b")
        railyard("cont", "create", store / "home/box", "--oclass", "RP_2")
    folder = mount(store / "home/box", "--write-back")

    def modes() -> list[set[int]]:
        descriptor = os.open(folder, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
        return [modes_of_objects(store, f"bytes of {name}".encode()) for name in files]

    (folder / "closed").mkdir(0o700)
    files = {"public": 0o644, "private": 0o600, "team": 0o640, "closed/file": 0o644}
    for name, mode in files.items():
        with open(folder / name, "w") as file:
            os.fchmod(file.fileno(), mode)
            file.write(f"bytes of {name}")
    assert modes() == [{0o444}, {0o400}, {0o440}, {0o400}]

    (folder / "public").rename(folder / "closed/public")
    (folder / "private").chmod(0o644)
    (folder / "team").chmod(0o600)
    assert modes() == [{0o400}, {0o444}, {0o400}, {0o400}]

    (folder / "closed").chmod(0o755)
    assert modes() == [{0o444}, {0o444}, {0o400}, {0o444}]


def test_the_file_api_keeps_to_the_umask(railyard: Railyard, python: Python, tmp_path: Path,
                                         out: Path) -> None:
    python("""
        os.umask(0o077)
        with railyard.open("box", "keys/token", "w") as file:
            file.write("secret")
    """)
    railyard("restore", "box", out)
    assert (mode_of(out / "keys"), mode_of(out / "keys/token")) == (0o700, 0o600)
    assert modes_of_objects(tmp_path / "box", b"secret") == {0o400}
