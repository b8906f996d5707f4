"""Where an MPI job's datasets go: bypass and cache, links, shared files and flushes."""

import time
from dataclasses import replace
from pathlib import Path

import pytest

from harness.command import HEALTH_NOTICE, Railyard
from harness.gateway import Gateway
from harness.messages import is_upload
from harness.places import Place
from harness.scr import only, restarts_from
from lab.job import Job
from lab.states import CHECKPOINT, OUTPUT, States

in_bypass_and_cache = pytest.mark.parametrize("bypass", ["1", "0"], ids=["bypass", "cache"])


@in_bypass_and_cache
def test_datasets_become_versions(job: Job, states: States, store: Place, railyard: Railyard,
                                  bypass: str) -> None:
    container = store / "run"
    job = job.with_env(RAILYARD_CONTAINER=container, SCR_CACHE_BYPASS=bypass)
    outcome = job.succeed(states.write("c1"), states.write("plot", flags=OUTPUT),
                          states.write("c2", flags=CHECKPOINT | OUTPUT),
                          states.write("late", flags=OUTPUT))
    direct = bypass == "1" and not container.startswith("s3:")
    assert Path(outcome.answers("write")[0]).is_relative_to(container if direct else job.cache("a"))
    versions = {each["name"]: each for each in railyard.json("versions", container)}
    assert {name: version["kind"] for name, version in versions.items()} == {
        **({"c1": "checkpoint"} if bypass == "1" else {}),
        "plot": "output", "c2": "output", "late": "output"}
    assert (versions["c2"]["files"], versions["c2"]["bytes"]) == (4, sum(states.sizes))
    railyard("verify", container)
    job.wipe("abcd")
    restarts_from(job.on("wxyz"), states, "c2")


@in_bypass_and_cache
def test_a_name_comes_again_and_its_links_follow_the_commit(job: Job, states: States,
                                                            railyard: Railyard,
                                                            bypass: str) -> None:
    job = job.with_env(SCR_CACHE_BYPASS=bypass, SCR_FLUSH="1")
    named = job.prefix / "state-0"
    with job.start("init", states.write("last", "old", "state-@"), states.load("new"),
                   "start last 1 write state-@ await go complete", states.load("torn"),
                   "start last 1 write state-@ await never") as run:
        run.wait_for("write", 2)
        assert named.read_bytes() == states.content("old", 0)
        (job.prefix / "go").touch()
        run.wait_for("write", 3)
    version = railyard.json("versions", job.prefix)[-1]
    assert version["name"] == "last" and named.read_bytes() == states.content("new", 0)
    assert named.samefile(job.prefix / version["folder"] / "state-0")
    restarts_from(job, states, "last", "new")


@in_bypass_and_cache
def test_a_checkpoint_counts_only_if_all_are_valid(job: Job, states: States, railyard: Railyard,
                                                   bypass: str) -> None:
    job = job.with_env(SCR_CACHE_BYPASS=bypass)
    outcome = job.run("init", states.write("good"), "start bad 1 write bad/state-@",
                      only(2, "spoil"), "complete finalize")
    assert outcome.failures == [["complete"]] * 4 and len(outcome.messages) == 1
    assert railyard.version_names(job.prefix) == ["good"]
    restarts_from(job, states, "good")


def test_files_with_one_base_name_stay_apart(cached_job: Job, states: States) -> None:
    job = cached_job.on("aabb")
    job.succeed(states.write("c", file="c/@/state"))
    job.succeed(states.restart("c/@/state"))
    assert states.came_back("c")


@in_bypass_and_cache
def test_ranks_share_a_file(job: Job, states: States, tmp_path: Path, bypass: str) -> None:
    job = replace(job, shared_cache=bypass == "0").with_env(SCR_CACHE_BYPASS=bypass)
    states.load("c")
    job.succeed("load ../source-c-2 start c 1 write-part c/all complete")
    assert (job.prefix / "c/all").read_bytes() == states.content("c", 2)
    job.succeed(states.restart("c/all"))
    assert all((tmp_path / f"copy-{rank}").read_bytes() == states.content("c", 2)
               for rank in range(4))


def test_unshared_caches_cannot_share_a_file(cached_job: Job, states: States) -> None:
    outcome = cached_job.run("init", states.write("good"),
                             "load ../source-good-2 start c 1 write-part c/all complete have")
    assert outcome.failures == [["complete"]] * 4
    [message] = outcome.messages
    assert "c/all" in message
    restarts_from(cached_job, states, "good")


def test_every_tenth_checkpoint_is_flushed_and_the_last(job: Job, states: States,
                                                        railyard: Railyard) -> None:
    job.on("ab").with_env(SCR_CACHE_BYPASS="0").succeed(
        states.load("c"),
        *(f"start c{number} 1 write c{number}/@ complete" for number in range(1, 13)))
    assert railyard.version_names(job.prefix) == ["c10", "c12"]


def test_a_background_flush_commits_with_no_later_call(cached_job: Job, states: States, s3: Place,
                                                       gateway: Gateway,
                                                       railyard: Railyard) -> None:
    job = cached_job.with_env(SCR_FLUSH="1", SCR_FLUSH_ASYNC="1", RAILYARD_CONTAINER=s3 / "run",
                              S3_ENDPOINT_URIS=str(gateway))
    gateway.hang(when=is_upload)
    with job.start("init", states.write("c"), "await never") as run:
        run.wait_for("complete")
        assert railyard.version_names(s3 / "run") == []
        gateway.reset()
        run.wait_until(lambda: railyard.version_names(s3 / "run") == ["c"])
    job.wipe("abcd")
    restarts_from(job, states, "c")


def test_a_background_flush_is_held_to_its_bandwidth(cached_job: Job, tmp_path: Path,
                                                     railyard: Railyard) -> None:
    job = cached_job.with_env(SCR_FLUSH="1", SCR_FLUSH_ASYNC="1", SCR_FLUSH_ASYNC_BW="8MB")
    step = States(tmp_path, (4 << 20,) * 4).write("c")
    begun = time.monotonic()
    job.succeed(step)
    # Two seconds, less each node's first block. A slow machine can only add to it.
    assert time.monotonic() - begun > 1.4
    assert railyard.version_names(job.prefix) == ["c"]


def test_in_an_outage_the_job_waits_for_room_and_says_why(cached_job: Job, states: States,
                                                          s3: Place, gateway: Gateway,
                                                          railyard: Railyard) -> None:
    job = cached_job.on("a").with_env(SCR_FLUSH="1", SCR_FLUSH_ASYNC="1", SCR_COPY_TYPE="SINGLE",
                                      RAILYARD_CONTAINER=s3 / "run", S3_ENDPOINT_URIS=str(gateway))
    gateway.hang(when=is_upload)
    with job.start("init", *(states.write(name) for name in "pqrs"), "finalize") as run:
        assert "r waits for room in the cache" in next(
            line for line in run.launcher.stderr if not HEALTH_NOTICE.match(line))
        assert sorted(path.parent.name for path in job.cache("a").rglob("state-0")) == ["p", "q"]
        gateway.reset()
        assert not any(run.finish().failures)
    assert railyard.version_names(s3 / "run") == list("pqrs")


def test_bypass_writes_to_a_pools_folder_within_its_quota(job: Job, tmp_path: Path,
                                                          railyard: Railyard) -> None:
    states = States(tmp_path, (100_000,) * 4)
    railyard("pool", "create", "pool", "--target=t1", "--quota=1M")
    container = tmp_path / "pool/run"
    job = job.with_env(RAILYARD_CONTAINER=str(container))
    outcome = job.run("init", *(states.write(name) for name in "pqr"), "finalize")
    assert Path(outcome.answers("write")[0]).is_relative_to(tmp_path / "t1")
    [message] = outcome.messages
    assert outcome.failures == [["complete"]] * 4 and "quota" in message
    assert railyard.version_names(container) == ["p", "q"]
    railyard("verify", container)
    restarts_from(job, states, "q")

    job.succeed(f"unlink {container}/p/state-@ drop p drop q")
    assert not (container / "p/state-0").exists() and not list(tmp_path.glob("t1/**/state-*"))
    assert (container / "q/state-0").read_bytes() == states.content("q", 0)


def test_a_class_that_cannot_be_bypassed_is_named_and_keeps_its_quota(job: Job, tmp_path: Path,
                                                                      railyard: Railyard) -> None:
    states = States(tmp_path, (100_000,) * 4)
    railyard("pool", "create", "pool", "--target=t1", "--target=t2", "--quota=1M")
    railyard("cont", "create", "pool/run", "--oclass=RP_2")
    job = job.with_env(RAILYARD_CONTAINER=str(tmp_path / "pool/run"))
    outcome = job.run("init", states.write("p"), "drop p", states.write("q"), states.write("r"))
    assert "cannot be bypassed" in outcome.messages[0] and "RP_2" in outcome.messages[0]
    assert outcome.failures == [["complete"]] * 4 and "quota" in outcome.messages[-1]
    assert railyard.version_names("pool/run") == ["q"]
    assert (tmp_path / "pool/run/p/state-3").read_bytes() == states.content("p", 3)


def test_a_dump_outside_an_output_leaves_the_checkpoint_whole(job: Job, states: States) -> None:
    outcome = job.run("init", states.write("c", file="state-@"), states.load("dump"),
                      only(0, "write state-0"), "finalize write state-@")
    assert not any(outcome.failures)
    assert (job.prefix / "state-1").read_bytes() == states.content("dump", 1)
    restarts_from(job, states, "c")


def test_old_datasets_are_pruned_dropped_and_deleted(job: Job, states: States,
                                                     railyard: Railyard) -> None:
    job.with_env(SCR_PREFIX_SIZE="3").succeed(
        states.write("plot", flags=OUTPUT), *(states.write(name) for name in "pqrs"),
        "drop q delete s")
    assert railyard.version_names(job.prefix) == ["plot", "r"]
    assert (job.prefix / "q/state-0").read_bytes() == states.content("q", 0)
    assert not (job.prefix / "p/state-0").exists() and not (job.prefix / "s/state-0").exists()
    restarts_from(job, states, "r")
