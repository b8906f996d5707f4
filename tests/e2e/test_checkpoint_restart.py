"""What an MPI job restarts from, after losing nodes, bytes or its allocation."""

from pathlib import Path

import pytest

from harness.command import Railyard
from harness.gateway import Gateway
from harness.messages import is_download
from harness.places import Place
from harness.scr import flip_a_bit, only, restarts_from
from harness.trees import make_tree
from lab.crash import crash_and_restart
from lab.job import Job
from lab.states import States


@pytest.mark.parametrize("scheme, runs", [
    ("SINGLE", ["abcd", "dcab"]),
    ("PARTNER", ["abxd", "dyxb"]),
    ("XOR", ["abxd", "xdya"]),
    ("RS", ["xbyd", "yzxw"]),
])
def test_a_scheme_outlives_losses_again_and_again(cached_job: Job, states: States,
                                                  railyard: Railyard, scheme: str,
                                                  runs: list[str]) -> None:
    job = cached_job.with_env(SCR_COPY_TYPE=scheme)
    assert job.succeed(states.write("old"), states.write("new")).messages == []
    for nodes in runs:
        restarts_from(job.on(nodes), states, "new")
    assert railyard.version_names(job.prefix) == []


def test_a_node_takes_all_its_ranks_with_it(cached_job: Job, states: States) -> None:
    cached_job.on("aabb").succeed(states.write("c"))
    restarts_from(cached_job.on("xaxa"), states, "c")


@pytest.mark.parametrize("scheme, nodes", [("XOR", "aaaa"), ("RS", "aabb")])
def test_too_few_nodes_are_told_once(cached_job: Job, states: States, scheme: str,
                                     nodes: str) -> None:
    job = cached_job.on(nodes).with_env(SCR_COPY_TYPE=scheme)
    [message] = job.succeed(states.write("old"), states.write("new")).messages
    assert "node" in message or "failure group" in message


def test_too_many_losses_fall_back_to_the_container(cached_job: Job, states: States) -> None:
    job = cached_job.with_env(SCR_FLUSH="2")
    job.run("init", *(states.write(name) for name in ("c1", "c2", "c3")))
    outcome = restarts_from(job.on("axyd"), states, "c2")
    assert any("c3" in message for message in outcome.messages)


def test_parity_repairs_a_damaged_file(cached_job: Job, states: States) -> None:
    flip_a_bit(Path(cached_job.succeed(states.write("c")).answers("write", rank=2)[0]))
    restarts_from(cached_job, states, "c")


@pytest.mark.parametrize("bypass", ["1", "0"], ids=["container", "cache"])
def test_damage_is_named_and_an_older_checkpoint_is_taken(cached_job: Job, states: States,
                                                          bypass: str) -> None:
    job = cached_job.with_env(SCR_CACHE_BYPASS=bypass, SCR_COPY_TYPE="SINGLE", SCR_CACHE_SIZE="2")
    outcome = job.succeed(states.write("old"), states.write("new"))
    flip_a_bit(Path(outcome.answers("write", rank=2)[1]))
    assert any("new/state-2" in message for message in restarts_from(job, states, "old").messages)


@pytest.mark.parametrize("bypass", ["1", "0"], ids=["container", "cache"])
def test_a_failed_attempt_spoils_nothing(cached_job: Job, states: States, bypass: str) -> None:
    job = cached_job.with_env(SCR_CACHE_BYPASS=bypass, SCR_CACHE_SIZE="2")
    job.succeed(states.write("old"), states.write("new"))
    attempt = ("have start-restart", only(1, "route no/such/file spoil"), "complete-restart")
    outcome = job.run("init", *attempt, *attempt, "have finalize")
    assert outcome.answers("have") == ["new", "old", ""]
    assert outcome.failures[:2] == [[*["complete-restart"] * 2, "have"],
                                    [*["route", "complete-restart"] * 2, "have"]]
    restarts_from(job, states, "new")


@pytest.mark.parametrize("nodes, settings", [
    ("ab", {"SCR_CACHE_BYPASS": "1"}), ("abcde", {}), ("xy", {"SCR_FLUSH": "1"}),
    ("abcd", {"SCR_GLOBAL_RESTART": "1"})], ids=["bypass", "cache", "fetched", "global"])
def test_any_rank_reads_any_file_by_name(cached_job: Job, states: States, nodes: str,
                                         settings: dict[str, str]) -> None:
    job = cached_job.with_env(**settings)
    job.succeed(states.write("c"))
    reads = " ".join(states.read(f"c/state-{rank}", str(rank)) for rank in range(4))
    job.on(nodes).succeed("have start-restart", only(1, reads), "complete-restart")
    assert states.came_back("c")


def test_a_global_restart_reads_the_store_once(cached_job: Job, states: States, s3: Place,
                                               gateway: Gateway) -> None:
    job = cached_job.with_env(RAILYARD_CONTAINER=s3 / "box", SCR_GLOBAL_RESTART="1", SCR_FLUSH="1",
                              S3_ENDPOINT_URIS=str(gateway))
    job.succeed(states.write("c"))
    gateway.reset()
    reads = " ".join(states.read(f"c/state-{rank}", "@-" + str(rank)) for rank in range(4))
    job.on("wxyz").succeed("have start-restart", reads, "complete-restart")
    assert sum(states.sizes) <= gateway.bytes(is_download) <= 1.1 * sum(states.sizes)


def test_settings_and_calls_choose_the_checkpoint(job: Job, states: States) -> None:
    job.succeed(*(states.write(name) for name in ("c1", "c2", "c3")))
    outcome = job.run("config SCR_CURRENT=c2 init have current c1", states.restart(), "finalize")
    assert outcome.answers("have") == ["c2", "c1"] and states.came_back("c1")


def test_the_cache_and_the_container_can_be_passed_over(cached_job: Job, states: States) -> None:
    job = cached_job.with_env(SCR_FLUSH="2")
    job.run("init", *(states.write(name) for name in ("c1", "c2", "c3")))
    outcome = job.run("config SCR_CACHE_PURGE=1 config SCR_FETCH=0 init have finalize",
                      "init have finalize")
    assert outcome.answers("have") == ["", "c2"]


def test_flushing_on_restart_serves_programs_that_read_the_prefix(cached_job: Job,
                                                                  states: States) -> None:
    cached_job.succeed(states.write("c"))
    cached_job.with_env(SCR_FLUSH_ON_RESTART="1", SCR_FETCH="0").succeed(
        states.read("c/state-@"), states.write("next"))
    assert states.came_back("c")


def test_a_prefix_that_scr_wrote(job: Job, states: States) -> None:
    make_tree(job.prefix, {".scr/index.scr": b"",
                           **{f"ckpt.7/state-{r}": states.content("scr", r) for r in range(4)}})
    outcome = job.run("init have finalize")
    [message] = outcome.messages
    assert outcome.failures == [["have"]] * 4 and "SCR_CURRENT" in message
    job.with_env(SCR_CURRENT="ckpt.7").succeed(states.restart("ckpt.7/state-@"),
                                               states.write("ckpt.8"))
    assert states.came_back("scr")
    assert restarts_from(job, states, "ckpt.8").messages == []


@pytest.mark.parametrize("current", ["ckpt.7", "."])
def test_a_first_run_goes_on_from_files_in_the_prefix(job: Job, states: States,
                                                      current: str) -> None:
    make_tree(job.prefix, {f"ckpt.7.state-{r}": states.content("scr", r) for r in range(4)})
    assert job.with_env(SCR_CURRENT="kpt.7").run("init").failures == [["init"]] * 4
    outcome = job.with_env(SCR_CURRENT=current).succeed(states.restart("ckpt.7.state-@"))
    assert outcome.answers("start-restart") == [current] and states.came_back("scr")


@pytest.mark.parametrize("variables", [{}, {"SCR_CACHE_BYPASS": "0", "SCR_FLUSH": "0",
                                            "SCR_CACHE_SIZE": "1"}], ids=["bypass", "cache"])
def test_a_current_that_is_left_in_a_script_loses_no_work(job: Job, states: States,
                                                          railyard: Railyard,
                                                          variables: dict[str, str]) -> None:
    job.succeed(states.write("c1"), states.write("c2"))
    job = job.with_env(**variables)
    script = job.with_env(SCR_CURRENT="c1")
    for restart, new in [("c1", "c3"), ("c3", "c4"), ("c4", "c5")]:
        outcome = script.succeed(states.restart(), states.write(new))
        assert states.came_back(restart)
        [message] = outcome.messages
        assert ("c2 is newer" if new == "c3" else "unset SCR_CURRENT") in message

    railyard("rollback", job.prefix, "--name", "c1")
    script.succeed(states.restart(), states.write("c6"))
    assert states.came_back("c1")

    job.succeed(states.restart(), states.write("c7"))
    assert states.came_back("c6")
    # A cache of one has lost the checkpoints that had the attribute.
    outcome = script.succeed("have")
    assert outcome.answers("have") == ["c1" if variables else "c7"]
    assert "c7" in outcome.messages[0]


@pytest.mark.parametrize("bypass", ["1", "0"], ids=["bypass", "cache"])
def test_a_target_that_is_away_is_no_reason_to_go_back(job: Job, states: States, tmp_path: Path,
                                                       railyard: Railyard, bypass: str) -> None:
    railyard("pool", "create", "pool", "--target=t1", "--target=t2")
    job = job.with_env(RAILYARD_CONTAINER=str(tmp_path / "pool/run"), SCR_CACHE_BYPASS=bypass,
                       SCR_FLUSH="1", RAILYARD_START_AFRESH="1")
    job.succeed(states.write("old"), states.write("new"))
    job.wipe("abcd")
    [target] = {tmp_path / path.relative_to(tmp_path).parts[0]
                for path in tmp_path.glob("t?/**/new/state-0")}
    target.rename(tmp_path / "away")
    outcome = job.run("init have start next 1 finalize")
    assert outcome.failures == [["have", "start"]] * 4
    assert str(target) in outcome.messages[-1]
    (tmp_path / "away").rename(target)
    restarts_from(job, states, "new")


def test_a_running_job_is_halted(job: Job, railyard: Railyard) -> None:
    with job.with_env(SCR_ALLOW_EMPTY="1").start(
            "init need should-exit await go",
            "start c 1 complete need should-exit finalize") as run:
        run.wait_for("should-exit")
        railyard("halt", job.prefix)
        (job.prefix / "go").touch()
        outcome = run.finish()
    assert outcome.answers("should-exit", rank=3) == ["0", "1"]


@pytest.mark.parametrize("seed", [1, 2, 3, 6, 7])
def test_the_last_checkpoint_outlives_a_crash(job: Job, railyard: Railyard, seed: int) -> None:
    crash_and_restart(job, Path(railyard.executable), seed)
