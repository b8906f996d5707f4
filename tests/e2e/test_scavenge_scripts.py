"""The job scripts in examples/. Their application flushes nothing, so only a scavenge saves it."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness.command import PATIENCE_S, Railyard
from harness.hosts import eventually, slurm, ssh_hosts, with_program
from harness.needs import need
from lab.job import OPEN_MPI

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def user(railyard: Railyard, tmp_path: Path) -> Railyard:
    programs = Path(railyard.executable).parent
    need((programs / "heat").exists(), "MPI")
    return railyard.with_env(
        **OPEN_MPI, PATH=f"{programs}:{railyard.environment['PATH']}", TMPDIR=str(tmp_path),
        OMPI_MCA_btl_vader_backing_directory=str(tmp_path), SCR_FLUSH="0",
        SCR_CACHE_BASE=str(tmp_path / "cache"))


def text_of(log: Path) -> str:
    return log.read_text() if log.exists() else ""


def test_slurm_requeues_a_preempted_job_but_not_a_halted_one(user: Railyard,
                                                             tmp_path: Path) -> None:
    log = tmp_path / "log"
    with slurm(user, ["localhost"]) as cluster:
        job = cluster("sbatch", "--parsable", "--nodes=1", f"--output={log}",
                      EXAMPLES / "heat.slurm", 1_000_000, 20)
        eventually(lambda: text_of(log).count("checkpointed") > 1, lambda: text_of(log))
        cluster("scancel", "--batch", "--signal=USR1", job)
        # Slurm holds a requeued job back until its old credential has expired.
        eventually(lambda: re.search(r"restarted from \S+\n", text_of(log)), lambda: text_of(log))
        saved, = re.findall(r"restarted from (\S+)", log.read_text())
        assert re.search(rf"localhost: done.*\n(.*\n)*{saved} .*: saved; cache freed", text_of(log))
        user("halt", "run")
        eventually(lambda: not cluster("squeue", "-h"), log.read_text)
    last, = re.findall(r"stopped at step (\d+)", log.read_text())
    assert user.version_names("run") == [saved, f"step-{last}"]
    assert "halted on request" in log.read_text()


def test_pbs_submits_a_failed_job_again(user: Railyard, tmp_path: Path) -> None:
    log = tmp_path / "log"
    (tmp_path / "nodes").write_text("a\na\n")
    with ssh_hosts(user) as remote, open(log, "wb") as output:
        pbs = with_program(remote, "qsub", 'echo "qsub $RESTARTS $*"')
        pbs = with_program(pbs, "mpiexec", 'echo $$ >pid; exec "$@"').with_env(
            PBS_O_WORKDIR=str(tmp_path), PBS_NODEFILE="nodes", PBS_JOBID="7.pbs", STEPS="1000000",
            MILLISECONDS="20", OMPI_MCA_ess_singleton_isolated="1")
        script = EXAMPLES / "heat.pbs"
        with subprocess.Popen([script], env=pbs.environment, stdout=output, stderr=output) as job:
            try:
                # The first is protected by the time of the second.
                eventually(lambda: log.read_text().count("checkpointed") > 1, log.read_text)
            finally:
                os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
            assert job.wait(PATIENCE_S) != 0
        assert log.read_text().endswith(f"qsub 1 -W depend=afterany:7.pbs {script}\n")

        saved, = user.version_names("run")
        rerun = subprocess.check_output([script], env=pbs.with_env(STEPS="1").environment,
                                        text=True, timeout=PATIENCE_S)
        assert f"restarted from {saved}\n" in rerun and "qsub" not in rerun
