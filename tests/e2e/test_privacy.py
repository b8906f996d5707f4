"""Caches and staged writes are their user's alone, even in a folder that is open to all."""

import os
import stat
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.mounting import Mounter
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
