"""A dead job's node-local caches, rescued through real ssh, pdsh, srun and mpiexec."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pytest

from harness.command import Railyard
from harness.hosts import eventually, processes_in, program, slurm, ssh_hosts, states_of
from harness.places import Place
from harness.scavenging import ALL_COME, RANKS_AROUND_2, die_after, fates, holds, stop_waiting
from lab.job import OPEN_MPI, Job
from lab.states import States
from lab.testbed import SECRET_KEY

AWKWARD = "-a 'b' \"c\" $HOME `id` %h %% !x \\ ; *\nd"


@pytest.fixture
def remote(railyard: Railyard) -> Iterator[Railyard]:
    with ssh_hosts(railyard) as command:
        yield command


def through(remote: Railyard, launcher: str) -> Railyard:
    program(launcher)
    return remote.with_env(**{**OPEN_MPI, "OMPI_MCA_plm": "rsh"},
                           OMPI_MCA_plm_rsh_no_tree_spawn="1", OMPI_MCA_if_base_do_not_resolve="1",
                           OMPI_MCA_orte_keep_fqdn_hostnames="1", TMPDIR=remote.environment["HOME"])


@pytest.mark.parametrize("launcher", ["ssh", "pdsh", "mpiexec"])
def test_a_dead_host_is_no_failure_if_parity_covers_it(
        s3: Place, remote: Railyard, cached_job: Job, states: States, tmp_path: Path,
        launcher: str) -> None:
    die_after(cached_job.with_env(RAILYARD_CONTAINER=s3 / "box"), states.write("one"))
    stop_waiting(remote, cached_job.cache("a"), s3 / "box")
    report = through(remote, launcher).json(
        "scavenge", "cache", s3 / "box", "--hosts=a,b,dead,d", f"--launcher={launcher}", ALL_COME)
    assert list(states_of(report).values()) == ["ended", "ended", "unreachable", "ended"]
    assert report["datasets"][0]["rebuilt_ranks"] in RANKS_AROUND_2.split("|")
    assert report["hosts"][2]["error"] and fates(report) == {"one": "saved"}
    assert holds(remote, s3 / "box", states, "one")
    calls = (tmp_path / "ssh/calls").read_text()
    assert SECRET_KEY not in calls and SECRET_KEY.encode().hex() not in calls
    assert not list(tmp_path.glob(".railyard-launch-*"))


@pytest.mark.parametrize("launcher", ["ssh", "pdsh"])
def test_no_path_is_read_as_code(remote: Railyard, tmp_path: Path, launcher: str) -> None:
    folder = tmp_path / AWKWARD
    (folder / "bin").mkdir(parents=True)
    (folder / AWKWARD).mkdir()
    (folder / "lib").symlink_to(Path(remote.executable).parents[1] / "lib")
    moved = replace(through(remote, launcher),
                    executable=str(shutil.copy(remote.executable, folder / "bin")))
    result = moved.with_env(HOME=str(folder))(
        "scavenge", "--hosts=a,b", f"--launcher={launcher}", "--", AWKWARD, f"{AWKWARD}-box")
    assert result.text.startswith("a: done, 0 B sent\nb: done, 0 B sent\nnothing to save")


def test_hosts_that_hang_are_outlasted(s3: Place, remote: Railyard, cached_job: Job,
                                       states: States, tmp_path: Path) -> None:
    """One never answers, and another's worker is stuck in a system call."""
    # With one cache for all, no worker needs another to come within --wait.
    job = replace(cached_job.with_env(RAILYARD_CONTAINER=s3 / "box"), shared_cache=True)
    die_after(job, states.write("one"))
    (job.cache("a") / "endpoints").write_text(remote.environment["S3_ENDPOINT_URIS"])
    for node in "abcd":
        cached_job.cache(node).symlink_to(job.cache(node))
    cached_job.cache("e").mkdir()
    os.mkfifo(cached_job.cache("e") / "endpoints")
    report = remote.with_env(S3_ENDPOINT_URIS=None, S3_ENDPOINT_FILE="cache/endpoints").json(
        "scavenge", "cache", s3 / "box", "--wait=10", "--hosts=a,b,c,d,e,mute")
    assert list(states_of(report).values()) == ["ended"] * 4 + ["hung"] * 2
    assert holds(remote, s3 / "box", states, "one")
    eventually(lambda: not any(" scavenge " in line for line in processes_in(tmp_path).values()))


def test_srun_starts_a_worker_on_each_node_of_the_job(
        railyard: Railyard, cached_job: Job, states: States) -> None:
    job = replace(cached_job, shared_cache=True)
    die_after(job, states.write("one"))
    with slurm(railyard, "ab") as cluster:
        words = ("scavenge", job.cache("a"), job.prefix, "--launcher=srun")
        report = cluster.railyard.under("salloc", "--quiet", "--nodes=2").json(*words)
        assert states_of(report) == {"a": "ended", "b": "ended"}
        assert fates(report) == {"one": "saved"}

        # Slurm refuses a step that names a node which the job has lost.
        report = cluster.railyard.under("salloc", "--quiet", "--nodelist=a").json(
            *words, "--hosts=b,a")
        assert states_of(report) == {"b": "unreachable", "a": "ended"}
    assert holds(railyard, job.prefix, states, "one")
