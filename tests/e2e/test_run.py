"""railyard run, and the job scripts in examples/. heat flushes nothing, so a scavenge saves it."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness.command import PATIENCE_S, Exit, Railyard
from harness.hosts import eventually, slurm, ssh_hosts, with_program
from harness.needs import need
from lab.job import OPEN_MPI

EXAMPLES = Path(__file__).parents[2] / "examples"
# Prints the number of its try, and leaves that in $try.
COUNT = 'echo >>tries; try=$(wc -l <tries); echo "try $try on $RAILYARD_HOSTS"'


@pytest.fixture
def user(railyard: Railyard, tmp_path: Path) -> Railyard:
    programs = Path(railyard.executable).parent
    return railyard.with_env(
        **OPEN_MPI, PATH=f"{programs}:{railyard.environment['PATH']}", TMPDIR=str(tmp_path),
        OMPI_MCA_btl_vader_backing_directory=str(tmp_path), OMPI_MCA_ess_singleton_isolated="1",
        SCR_FLUSH="0", SCR_COPY_TYPE="SINGLE", SCR_PREFIX=str(tmp_path / "run"),
        SCR_CACHE_BASE=str(tmp_path / "cache"))


@pytest.fixture
def heat(user: Railyard, tmp_path: Path) -> Railyard:
    need((Path(user.executable).parent / "heat").exists(), "MPI")
    (tmp_path / "run").mkdir()
    return user


def text_of(log: Path) -> str:
    return log.read_text() if log.exists() else ""


def tries_in(text: str) -> list[str]:
    return re.findall(r"^try \d+ on (.*)", text, re.M)


def test_the_command_gets_its_words_as_they_are(user: Railyard) -> None:
    result = user("--quiet", "run", "--", "printf", "[%s]", "", "--json", "-v", "--", "a b")
    assert result.text == "[][--json][-v][--][a b]"


@pytest.mark.parametrize("words, cause", [
    (["true"], "put -- before"), (["--"], "put -- before"), (["a", "--", "true"], "'a' stands"),
    (["--spares=1", "--", "true"], "--spares"), (["--tries=0", "--", "true"], "--tries"),
    (["--min-nodes=2", "--", "true"], "--min-nodes"), (["--watchdog=0", "--", "true"], "duration"),
    (["--end-time=soon", "--", "true"], "--end-time"), (["--json", "--", "true"], "JSON"),
])
def test_a_bad_command_line_starts_nothing(user: Railyard, words: list[str], cause: str) -> None:
    assert cause in user.fails(Exit.INVALID, "run", *words)


def test_it_gives_up_after_tries_in_a_row_without_a_checkpoint(user: Railyard,
                                                               sharded: Path) -> None:
    script = f"{COUNT}; [ $try = 2 ] && railyard save --quiet {sharded} run; exit 5"
    result = user("run", "--tries=2", "--", "sh", "-c", script, code=Exit.FAILED)
    assert len(tries_in(result.text)) == 4
    assert "status 5" in result.message and "no checkpoint in 2 tries" in result.message


def test_a_checkpoint_that_is_only_cached_is_progress(heat: Railyard) -> None:
    result = heat("run", "--tries=1", "--", "sh", "-c", f"{COUNT}; heat ${{try}}0; [ $try = 3 ]")
    assert re.findall(r"restarted from (\S+)", result.text) == ["step-10", "step-20"]
    assert heat.version_names("run") == ["step-30"]


def test_a_purge_of_the_cache_is_for_the_first_start_only(heat: Railyard) -> None:
    result = heat.with_env(SCR_CACHE_PURGE="1")(
        "run", "--", "sh", "-c", f"{COUNT}; heat ${{try}}0; [ $try = 2 ]")
    assert re.findall(r"restarted from (\S+)", result.text) == ["step-10"]


def test_the_cache_and_the_prefix_are_found_in_scrs_files(heat: Railyard, tmp_path: Path) -> None:
    (tmp_path / "site").write_text(f"SCR_PREFIX={tmp_path}/run\n")
    (tmp_path / "run/.scrconf").write_text(
        "SCR_COPY_TYPE=FILE\nCKPT=0 TYPE=SINGLE STORE=$HOME/ssd\n")
    heat.with_env(SCR_PREFIX=None, SCR_COPY_TYPE=None, RAILYARD_SCR_CONF=str(tmp_path / "site"))(
        "run", "--clean", "--", "heat", "10")
    assert heat.version_names("run") == ["step-10"] and heat.json("cache", "list", "ssd") == []


def test_a_hung_job_is_ended_before_it_starts_again(user: Railyard) -> None:
    script = f"""{COUNT}
        if [ $try = 1 ]; then timeout 600 flock lock sh -c "trap '' TERM; sleep 600" & wait; fi
        flock --nonblock lock true"""
    result = user("run", "--watchdog=2", "--wait=1", "--", "sh", "-c", script)
    assert len(tries_in(result.text)) == 2 and "made no checkpoint for" in result.stderr


def test_the_watchdog_leaves_a_job_that_checkpoints(heat: Railyard) -> None:
    heat("run", "--", "heat", "200")  # Its numbers are higher than the next job's.
    shutil.rmtree(Path(heat.environment["SCR_PREFIX"]))
    heat = heat.with_env(SCR_CACHE_PURGE="1")
    result = heat("run", "--watchdog=10", "--", "heat", "130", "100")
    assert "again" not in result.stderr and "finished 130 steps" in result.text


def test_a_halted_job_is_not_started_again(heat: Railyard) -> None:
    heat("halt", "run", "--checkpoints=2")
    result = heat("run", "--", "heat", "1000000", code=Exit.INTERRUPTED)
    assert result.text.count("stopped at step") == 1 and "halted on request" in result.message
    assert heat.version_names("run") == ["step-20"]
    assert "was not started" in heat.fails(Exit.INTERRUPTED, "run", "--", "heat", "1000000")


def test_a_job_is_asked_to_stop_before_the_end_time(heat: Railyard) -> None:
    result = heat("run", "--end-time=+108", "--margin=100", "--", "heat", "1000000", "20",
                  code=Exit.UNAVAILABLE)
    last, = re.findall(r"stopped at step (\d+)", result.text)
    assert heat.version_names("run") == [f"step-{last}"] and "out of time" in result.message


def test_a_job_that_does_not_ask_is_stopped(user: Railyard) -> None:
    result = user.with_env(SCR_END_TIME=str(int(time.time()) + 16))(
        "run", "--margin=10", "--", "sleep", "600", code=Exit.UNAVAILABLE)
    assert "was stopped, and is out of time" in result.message


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_the_job_and_its_cache_is_saved(heat: Railyard, tmp_path: Path,
                                                       number: int) -> None:
    heat = heat.under("env", "--default-signal=HUP")
    job = heat.start("run", "--", "sh", "-c", "exec heat 1000000 20 >log")
    job.wait_until(lambda: text_of(tmp_path / "log").count("checkpointed") > 1)
    job.process.send_signal(number)
    job.finish(Exit.TERMINATED)
    assert len(heat.version_names("run")) == 1


def test_the_job_gets_the_user_s_signals(user: Railyard, tmp_path: Path) -> None:
    job = user.start("run", "--", "sh", "-c",
                     "trap 'echo got; exit' USR1; touch ready; while :; do sleep 0.05; done")
    job.wait_until((tmp_path / "ready").exists)
    job.process.send_signal(signal.SIGUSR1)
    assert job.finish().text.startswith("got\n")


def test_the_status_is_the_job_s_whatever_else_is_on_the_node(user: Railyard,
                                                              tmp_path: Path) -> None:
    (tmp_path / "cache/railyard-61009").mkdir(parents=True)
    assert "no checkpoint was seen" in user("run", "--", "true").stderr
    user.under("env", "--ignore-signal=CHLD")("run", "--", "false", code=Exit.FAILED)


def test_the_job_gets_the_cache_that_is_named(heat: Railyard) -> None:
    heat("run", "--cache=other", "--", "heat", "10")
    assert heat.version_names("run") == ["step-10"]


def test_a_store_that_is_down_stops_no_job(user: Railyard) -> None:
    result = user.via("http://127.0.0.1:9").with_env(RAILYARD_RETRY_COUNT="0")(
        "run", "--wait=1", "--transaction-timeout=1", "--container=s3://bucket/run",
        "--", "sh", "-c", "echo $RAILYARD_CONTAINER",
        code=Exit.UNAVAILABLE)
    assert result.text.startswith("s3://bucket/run\n") and "scavenge it again" in result.message


def test_spares_take_the_places_of_dead_hosts(user: Railyard, tmp_path: Path) -> None:
    with ssh_hosts(user) as remote:
        ssh = (tmp_path / "bin/ssh").read_text().split("\n", 1)[1]
        remote = with_program(remote, "ssh",
                              f'if [ -e "down-$6" ]; then exit 255; fi\n{ssh}')
        script = f"{COUNT}; touch down-$(echo b c a | cut -d' ' -f$try); false"
        words = ["run", "--hosts=a,b,dead,c,d", "--spares=2", "--tries=9", "--log-file=events"]
        result = remote(*words, "--", "sh", "-c", script, code=Exit.UNAVAILABLE)
        assert tries_in(result.text) == ["a,b,c", "a,d,c"]
        assert re.findall(r"(\w+) is down", result.stderr) == ["dead", "b", "c"]
        assert "has 2 of the 3 nodes" in result.message
        events = [json.loads(line) for line in (tmp_path / "events").read_text().splitlines()]
        assert [each["name"] for each in events if each["event"] == "health"] == ["dead", "b", "c"]
        assert any("starting it again" in each["message"] for each in events)

        result = remote(*words, "--min-nodes=2", "--", "sh", "-c", f"{COUNT}; touch down-d")
        assert tries_in(result.text) == ["a,d"] and "d is down" in result.stderr


def test_the_watchdog_leaves_a_job_while_the_launcher_is_down(user: Railyard,
                                                              tmp_path: Path) -> None:
    with ssh_hosts(user) as remote:
        ssh = (tmp_path / "bin/ssh").read_text().split("\n", 1)[1]
        remote = with_program(remote, "ssh", f"if [ -e down ]; then exit 255; fi\n{ssh}")
        job = remote.start("run", "--hosts=a,b", "--watchdog=1", "--log-file=events", "--", "sh",
                           "-c", f"touch down; {COUNT}; while [ -e down ]; do sleep 0.05; done")
        job.wait_until(lambda: "no node answers" in text_of(tmp_path / "events"))
        (tmp_path / "down").unlink()
        assert len(tries_in(job.finish().text)) == 1


def test_slurm_goes_on_with_a_spare_and_parity(heat: Railyard, tmp_path: Path) -> None:
    log = tmp_path / "log"
    for folder in ("cache", *(f"caches/{node}" for node in "abcd")):
        (tmp_path / folder).mkdir(parents=True)
    heat = heat.with_env(SCR_COPY_TYPE="XOR", SLURM_MPI_TYPE="pmix", OMPI_MCA_plm=None,
                         OMPI_MCA_btl="self,tcp", OMPI_MCA_btl_tcp_if_include="lo",
                         PMIX_MCA_gds="hash")
    with slurm(heat, "abcd") as cluster:
        cluster("sbatch", "--nodes=4", f"--output={log}", EXAMPLES / "heat.slurm", 1_000_000, 20)
        eventually(lambda: text_of(log).count("checkpointed") > 1, lambda: text_of(log))
        cluster.kill_node("b")
        shutil.rmtree(tmp_path / "caches/b")
        eventually(lambda: re.search(r"restarted from (.*\n)+checkpointed", text_of(log)),
                   log.read_text)
        assert cluster("squeue", "-h", "--steps", "-o%N").split()[0] == "a,c,d"
        assert heat.version_names("run") == []
        heat("halt", "run")
        eventually(lambda: not cluster("squeue", "-h"), log.read_text)
    last, = re.findall(r"stopped at step (\d+)", log.read_text())
    assert heat.version_names("run") == [f"step-{last}"]
    assert "b is down" in log.read_text() and "halted on request" in log.read_text()


def test_slurm_tells_the_end_time(user: Railyard) -> None:
    with slurm(user, ["localhost"]) as cluster:
        began = time.time()
        printed = cluster("salloc", "--quiet", "--time=200", "railyard", "--quiet", "run", "--",
                          "printenv", "RAILYARD_HALT_AFTER")
    assert began - 2 <= int(printed) - 190 * 60 <= time.time() + 2


def test_pbs_starts_a_failed_job_again(heat: Railyard, tmp_path: Path) -> None:
    log = tmp_path / "log"
    (tmp_path / "nodes").write_text("a\na\nb\n")
    with ssh_hosts(heat) as remote, open(log, "wb") as output:
        pbs = with_program(remote, "mpiexec", 'echo $$ >pid; cat "$2"; shift 4; exec "$@"')
        pbs = pbs.with_env(PBS_O_WORKDIR=str(tmp_path), PBS_NODEFILE="nodes", STEPS="100",
                           MILLISECONDS="40")
        with subprocess.Popen([EXAMPLES / "heat.pbs"], env=pbs.environment, stdout=output,
                              stderr=output) as job:
            try:
                # The first is protected by the time of the second.
                eventually(lambda: log.read_text().count("checkpointed") > 1, log.read_text)
            finally:
                os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
            assert job.wait(PATIENCE_S) == 0, log.read_text()
    assert re.search(r"signal 9.*\na\n(.*\n)*restarted from step-", log.read_text())
    assert heat.version_names("run") == ["step-100"]
