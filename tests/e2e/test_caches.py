"""Listing and cleaning caches, for oneself and as root, and what a job leaves in memory."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from harness.command import Exit
from harness.scavenging import die_after, holds
from lab.states import OUTPUT

STRANGER = 61009

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to play other users")


@pytest.fixture
def lone_job(cached_job):
    return cached_job.on("aaaa").with_env(SCR_CACHE_SIZE="3")


@pytest.fixture
def open_folder():
    """Unlike tmp_path, any user can reach it."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.chmod(folder, 0o1777)
        yield Path(folder)


def listed(railyard, cache, *flags):
    return [(each["name"], each["kind"], each["durable"])
            for each in railyard.json("cache", "list", cache, *flags)]


def test_clean_removes_only_what_is_durable(railyard, lone_job, states):
    cache = lone_job.cache("a")
    with lone_job.start("init", states.write("one", flags=OUTPUT | 1), states.write("two"),
                        "start three 1 write three/@ await /never") as run:
        run.wait_for("write", 3)
        railyard("cache", "clean", cache, "--force")
        assert [each["in_use"] for each in railyard.json("cache", "list", cache)] == [True] * 3
    assert listed(railyard, cache) == [
        ("one", "output", True), ("two", "checkpoint", False), (None, "unfinished", False)]
    first = railyard.json("cache", "list", cache)[0]
    assert first["container"] == str(lone_job.prefix) and first["bytes"] >= sum(states.sizes)
    assert railyard("cache", "list", cache).text.splitlines()[2].split()[1:] == [
        str(lone_job.prefix), "two", "checkpoint", "2.7", "MiB", "no", "no"]

    assert "would free 2.7 MiB" in railyard("cache", "clean", cache, "--dry-run").text
    assert railyard("cache", "clean", cache).text.count("stays, as it is not durable") == 2
    assert [name for name, _, _ in listed(railyard, cache)] == ["two", None]
    railyard("scavenge", cache)
    assert holds(railyard, lone_job.prefix, states, "two")
    assert listed(railyard, cache)[0] == ("two", "checkpoint", True)
    railyard("cache", "clean", cache, "--force")
    assert listed(railyard, cache) == [] and not list(cache.rglob("state-*"))
    assert "does not exist" in railyard.fails(Exit.NOT_FOUND, "cache", "list", "typo")


@pytest.mark.parametrize("lost", ["../prefix", ".railyard/log", ".railyard/data/*/files"])
def test_the_last_copy_is_not_durable(railyard, lone_job, states, lost):
    lone_job.with_env(SCR_FLUSH="1").succeed(states.write("one"))
    [folder] = lone_job.prefix.glob(lost)
    shutil.rmtree(folder.resolve())
    railyard("cache", "clean", lone_job.cache("a"))
    assert listed(railyard, lone_job.cache("a")) == [("one", "checkpoint", False)]


@pytest.mark.parametrize("fetch", ["1", "0"])
def test_a_job_that_ends_well_frees_memory(railyard, lone_job, states, open_folder, fetch):
    job = replace(lone_job, folder=open_folder).with_env(SCR_FLUSH="2", SCR_FETCH=fetch)
    said = job.succeed(states.write("one"), states.write("two")).messages
    kept = [name for name, _, _ in listed(railyard, job.cache("a"))]
    assert kept == (["one"] if fetch == "1" else ["one", "two"])
    assert any("in memory with one, which" in line for line in said) == (fetch == "1")
    assert job.succeed(states.restart()).answers("have") == ["two"] and states.came_back("two")


def test_a_job_keeps_in_memory_what_a_purge_has_taken(railyard, lone_job, states, open_folder):
    job = replace(lone_job, folder=open_folder).with_env(SCR_FLUSH="1")
    job.with_env(SCR_FETCH="0").succeed(states.write("one"))
    shutil.rmtree(*job.prefix.glob(".railyard/data/*/files"))
    for _ in range(2):
        job.succeed(states.restart())
        assert states.came_back("one")


def test_an_unmounted_file_system_gets_no_container(railyard, lone_job, states, tiny_disk):
    job = lone_job.with_env(RAILYARD_CONTAINER=str(tiny_disk / "run"))
    die_after(job, states.write("one"))
    subprocess.run(["umount", tiny_disk], check=True)
    try:
        assert "no longer mounted" in railyard.fails(
            Exit.NOT_FOUND, "scavenge", job.cache("a"), tiny_disk / "run", "--clean")
        assert all(job.run("init have finalize").failures) and not list(tiny_disk.iterdir())
    finally:
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", tiny_disk], check=True)


@as_root
def test_root_works_with_each_user_s_rights(railyard, lone_job, states, open_folder):
    job = replace(lone_job, folder=open_folder)
    die_after(job, states.write("one"))
    cache = job.cache("a")
    (cache / "railyard-0").rename(cache / f"railyard-{STRANGER}")
    subprocess.run(["chown", "-R", str(STRANGER), cache / f"railyard-{STRANGER}"], check=True)
    (cache / "railyard-12345").mkdir()
    assert [each["user"] for each in railyard.json("cache", "list", cache)] == [str(STRANGER)]
    assert "--user" in railyard.fails(Exit.DENIED, "scavenge", cache, job.prefix)
    assert "--user" in railyard.fails(Exit.DENIED, "scavenge", cache)
    assert "no user" in railyard.fails(Exit.INVALID, "cache", "list", cache, "--user=no one")

    # Root could write there, but the user cannot.
    railyard("scavenge", cache, f"--user={STRANGER}", code=Exit.DENIED)
    subprocess.run(["chown", "-R", str(STRANGER), job.prefix], check=True)
    railyard("scavenge", cache, job.prefix, f"--user={STRANGER}", "--launcher=local", "--hosts=a")
    assert {path.lstat().st_uid for path in job.prefix.rglob("*")} == {STRANGER}
    assert holds(railyard, job.prefix, states, "one")
    assert [each["removed"] for each in railyard.json("cache", "clean", cache)] == [True]
    assert listed(railyard, cache) == []


@as_root
def test_a_user_gets_none_of_root_s_secrets(railyard, lone_job, states, s3, gateway, open_folder):
    job = replace(lone_job, folder=open_folder).with_env(RAILYARD_CONTAINER=s3 / "box")
    die_after(job, states.write("one"))
    home = job.cache("a") / f"railyard-{STRANGER}"
    (job.cache("a") / "railyard-0").rename(home)
    subprocess.run(["chown", "-R", str(STRANGER), home], check=True)
    result = railyard.via(gateway)("cache", "list", job.cache("a"))
    assert "going by the cache's marks" in result.stderr and "one" in result.text
    assert gateway.requests() and not gateway.requests(lambda each: "authorization" in each.headers)
