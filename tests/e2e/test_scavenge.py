"""`railyard scavenge`, a process on each node, after a real job was killed."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from harness.command import Exit, Railyard, stop_tracing
from harness.crew import held_at, traced
from harness.gateway import Gateway
from harness.messages import Request, is_upload
from harness.places import Place
from harness.scavenging import (ALL_COME, RANKS_AROUND_2, die_after, fates, holds, scavenge,
                                stop_waiting)
from harness.trees import PART_BYTES, contents
from lab.job import Job
from lab.states import OUTPUT, States

ONE_IS_GONE = "--wait=10"  # It must pass, and is also how long the others have to start.


def bound_for(job: Job, container: str) -> Job:
    return job.with_env(RAILYARD_CONTAINER=container)


def in_racks(job: Job) -> Job:
    """The nodes a and b share a cache, as do c and d."""
    for node, first in ("ba", "dc"):
        job.cache(first).mkdir(parents=True)
        job.cache(node).symlink_to(first)
    return job


@pytest.mark.parametrize("caches", ["node", "rack", "all"])
def test_the_newest_checkpoint_is_saved_once(store: Place, railyard: Railyard, cached_job: Job,
                                             states: States, caches: str) -> None:
    box = store / "box"
    job = replace(bound_for(cached_job, box), shared_cache=caches == "all")
    die_after(in_racks(job) if caches == "rack" else job, states.write("one"), states.write("two"))

    results = scavenge(railyard, job, box, ALL_COME, "--json")
    assert {fates(json.loads(result.stdout))["two"] for result in results} <= {
        "saved", "saved_before"}
    assert railyard.version_names(box) == ["two"] and holds(railyard, box, states, "two")

    again = railyard("scavenge", job.cache("a"), box, ALL_COME).text
    assert "two (checkpoint, 4 files, 2.7 MiB): saved before\nnothing to save" in again
    assert railyard.version_names(box) == ["two"]


def test_a_checkpoint_that_one_cache_never_protected_is_passed_over(
        railyard: Railyard, cached_job: Job, states: States) -> None:
    job = cached_job.with_env(SCR_COPY_TYPE="SINGLE", SCR_CACHE_SIZE="2")
    die_after(job, states.write("one"), states.write("two"))
    [marker] = job.cache("c").rglob("2-*/dataset")
    marker.rename(marker.with_name("unprotected"))
    shutil.rmtree(marker.with_name("ranks"))

    results = scavenge(railyard, job, job.prefix, ALL_COME, "--json")
    assert fates(json.loads(results[0].stdout))["two"] == "not_needed"
    assert railyard.version_names(job.prefix) == ["one"]
    assert holds(railyard, job.prefix, states, "one")


def test_paths_are_symbolic_links_where_there_are_no_hard_ones(
        railyard: Railyard, cached_job: Job, states: States) -> None:
    job = replace(cached_job, shared_cache=True)
    die_after(job, states.write("one"))
    refusing = traced(railyard, "/dev/null", "-e", "inject=?link,linkat:error=EPERM")
    scavenge(refusing, job, job.prefix, ALL_COME, nodes="a")
    named = job.prefix / "one/state-1"
    assert named.is_symlink() and named.read_bytes() == states.content("one", 1)
    railyard("prune", job.prefix, "--name", "one")
    assert not named.parent.exists()


def test_workers_divide_one_large_file_of_a_shared_cache(
        s3: Place, railyard: Railyard, gateways: list[Gateway], cached_job: Job,
        tmp_path: Path) -> None:
    def is_part(request: Request) -> bool:
        return "partNumber" in request.query

    def two_have_different_parts() -> bool:
        parts = {frozenset(each.piece for each in gateway.requests(is_part))
                 for gateway in gateways}
        return len(parts - {frozenset()}) > 1

    states = States(tmp_path, (8 * PART_BYTES, 1000, 1000, 1000))
    job = replace(bound_for(cached_job, s3 / "box"), shared_cache=True)
    die_after(job, states.write("one"))
    workers = []
    for node, gateway in zip("abcd", gateways):
        gateway.hold(is_part, until=two_have_different_parts)
        workers.append(railyard.via(gateway).without_timeout().start(
            "scavenge", job.cache(node), s3 / "box", ALL_COME, f"--node={node}"))
    for worker in workers:
        worker.finish()
    assert two_have_different_parts() and holds(railyard, s3 / "box", states, "one")


def test_no_parity_is_sent_when_every_node_comes(s3: Place, railyard: Railyard, gateway: Gateway,
                                                 cached_job: Job, states: States) -> None:
    die_after(bound_for(cached_job, s3 / "box"), states.write("one"))
    scavenge(railyard.via(gateway), cached_job, s3 / "box", ALL_COME)
    others = gateway.requests(lambda request: request.method == "PUT" and not is_upload(request))
    assert others and max(int(each.headers["content-length"]) for each in others) < 50_000


def test_a_missing_node_is_rebuilt(store: Place, railyard: Railyard, cached_job: Job,
                                   states: States) -> None:
    box = store / "box"
    die_after(bound_for(cached_job, box), states.write("one"))
    cached_job.wipe("c")
    stop_waiting(railyard, cached_job.cache("a"), box)
    results = scavenge(railyard, cached_job, box, ALL_COME, nodes="abd")
    assert any(re.search(f"ranks ({RANKS_AROUND_2}) rebuilt from parity", result.text)
               for result in results)
    assert holds(railyard, box, states, "one")


def test_a_node_whose_disk_hangs_is_rebuilt(railyard: Railyard, cached_job: Job,
                                            states: States) -> None:
    box = cached_job.prefix
    die_after(cached_job, states.write("one"))
    state, = cached_job.cache("c").rglob("state-2")
    hanging = held_at(railyard, state).with_env(RAILYARD_NODE="c")
    hung = hanging.start("scavenge", cached_job.cache("c"), box, ONE_IS_GONE)
    try:
        scavenge(railyard, cached_job, box, ONE_IS_GONE, nodes="abd")
        assert hung.process.poll() is None
    finally:
        stop_tracing(hung)
    assert holds(railyard, box, states, "one")


def test_an_older_checkpoint_stands_in(store: Place, railyard: Railyard, cached_job: Job,
                                       states: States) -> None:
    box = store / "box"
    (cached_job.prefix / ".scrconf").write_text(
        "CKPT=0 INTERVAL=1 TYPE=XOR\nCKPT=1 INTERVAL=2 TYPE=SINGLE\n")
    job = bound_for(cached_job, box).with_env(SCR_COPY_TYPE="FILE", SCR_CACHE_SIZE="2")
    die_after(job, states.write("one"), states.write("two"))
    for result in scavenge(railyard, job, box, ONE_IS_GONE, nodes="abd", code=Exit.DAMAGED):
        assert "two lacks the files of ranks 2," in result.message
        assert "one is saved instead" in result.message
    assert railyard.version_names(box) == ["one"] and holds(railyard, box, states, "one")

    # The node comes back.
    scavenge(railyard, job, box, ALL_COME)
    assert railyard.version_names(box) == ["one", "two"] and holds(railyard, box, states, "two")


def test_nothing_is_committed_or_cleaned_that_is_not_whole(
        railyard: Railyard, cached_job: Job, states: States) -> None:
    die_after(cached_job, states.write("one"))
    before = contents(cached_job.cache("a"))
    result, = scavenge(railyard, cached_job, cached_job.prefix, "--wait=0.2", "--clean", "--json",
                       nodes="a", code=Exit.DAMAGED)
    assert json.loads(result.stdout)["datasets"][0]["missing_ranks"] == "2-3"  # 1 is empty.
    assert "no whole checkpoint" in result.message
    assert railyard.version_names(cached_job.prefix) == []
    assert before.items() <= contents(cached_job.cache("a")).items()


def test_dry_run_then_clean_leave_other_jobs_alone(store: Place, railyard: Railyard,
                                                   cached_job: Job, states: States) -> None:
    job = replace(cached_job, shared_cache=True)
    cache, box, other = job.cache("a"), store / "box", store / "other"
    die_after(bound_for(job, other), states.write("theirs"))
    theirs = set(cache.rglob("state-*"))
    die_after(bound_for(job, box), states.write("ours"))
    before = contents(cache), store.contents()

    assert fates(railyard.json("scavenge", cache, box, "--dry-run", "--clean")) == {
        "ours": "would_save"}
    assert (contents(cache), store.contents()) == before

    assert "ours (checkpoint, 4 files, 2.7 MiB): saved; cache freed\n" in railyard(
        "scavenge", cache, box, "--clean").text
    assert set(cache.rglob("state-*")) == theirs and railyard.version_names(other) == []
    assert railyard("scavenge", cache, box).text.startswith("nothing to save")
    railyard("scavenge", cache, other)
    assert holds(railyard, box, states, "ours") and holds(railyard, other, states, "theirs")


def test_the_deadline_stops_it_and_a_rerun_resumes(s3: Place, railyard: Railyard, gateway: Gateway,
                                                   cached_job: Job, states: States) -> None:
    job = replace(bound_for(cached_job, s3 / "box"), shared_cache=True)
    die_after(job, states.write("one"))
    gateway.hang(is_upload)
    words = ("scavenge", job.cache("a"), s3 / "box")
    assert "deadline of 1s" in railyard.via(gateway).fails(
        Exit.UNAVAILABLE, *words, "--deadline=1s")
    assert railyard.version_names(s3 / "box") == []
    railyard(*words, "--deadline=1h")
    assert holds(railyard, s3 / "box", states, "one")


@pytest.mark.parametrize("killed", [True, False])
def test_a_slow_flush_is_finished(s3: Place, railyard: Railyard, cached_job: Job, states: States,
                                  killed: bool) -> None:
    box = s3 / "box"
    job = bound_for(cached_job, box).with_env(SCR_FLUSH_ASYNC="1", SCR_FLUSH_ASYNC_BW="3000000")
    with job.start("init", states.write("result", flags=OUTPUT), "await /never") as run:
        run.wait_for("complete")
        run.wait_until(lambda: s3.paths("box/.railyard/log/"))
        if killed:
            run.kill()
        scavenge(railyard, job, box, ALL_COME)
    assert [(each["name"], each["kind"]) for each in railyard.json("versions", box)] == [
        ("result", "output")]
    assert holds(railyard, box, states, "result")


def test_local_hosts_report_as_one(railyard: Railyard, cached_job: Job, states: States) -> None:
    job = replace(cached_job, shared_cache=True)
    die_after(job, states.write("one"))
    lines = railyard("scavenge", "caches/shared", "prefix", "--launcher=local", "--hosts=n[1-3]",
                     "--clean").text.splitlines()
    assert [line[:8] for line in lines[:3]] == ["n1: done", "n2: done", "n3: done"]
    assert lines[3] == "one (checkpoint, 4 files, 2.7 MiB): saved; cache freed"
    assert lines[4].startswith("scavenged 4 files")
    assert (job.prefix / "one/state-2").read_bytes() == states.content("one", 2)


def test_mistakes(railyard: Railyard) -> None:
    assert "typo" in railyard.fails(Exit.NOT_FOUND, "scavenge", "typo", "box")
    assert "--deadline" in railyard.fails(Exit.INVALID, "scavenge", ".", "box", "--deadline=soon")


def test_a_checkpoint_that_one_node_was_still_writing_is_saved_by_none(
        railyard: Railyard, cached_job: Job, states: States) -> None:
    die_after(cached_job, states.write("one"), states.write("two"))
    [written] = cached_job.cache("b").rglob("two/state-1")
    written.with_name("late").write_text("late")
    for result in scavenge(railyard, cached_job, cached_job.prefix, ALL_COME, code=Exit.DAMAGED):
        assert "two was still being written" in result.stderr
    assert railyard.version_names(cached_job.prefix) == ["one"]


def test_a_cache_for_another_container_does_not_excuse_the_wrong_user(
        railyard: Railyard, cached_job: Job, states: States) -> None:
    cached_job.on("a").with_env(SCR_FLUSH="1").succeed(states.write("mine"))
    (cached_job.cache("a") / "railyard-54321").mkdir()
    railyard("scavenge", cached_job.cache("a"), cached_job.prefix)
    assert "another user" in railyard.fails(Exit.DENIED, "scavenge", cached_job.cache("a"), "box")
