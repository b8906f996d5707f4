"""scr.h as an interface: misuse, the older calls, and programs built against an installed tree."""

import shutil
import subprocess
import sys
from pathlib import Path

from harness.command import PATIENCE_S, Railyard
from harness.installing import install
from harness.needs import need
from harness.scr import only
from lab.job import OPEN_MPI, Job
from lab.states import States

SOURCES = Path(__file__).parent / "scr"
HEAT = Path(__file__).parents[2] / "examples/heat.c"


def launch(job: Job, program: Path, *words: str, status: int = 0) -> list[str]:
    """Two ranks on one node. Returns what they print."""
    result = subprocess.run(
        ["mpirun", "-n", "2", program, *words], cwd=job.prefix, capture_output=True, text=True,
        env={**job.environment, **OPEN_MPI, "SCR_CACHE_BASE": str(job.cache("a"))},
        timeout=PATIENCE_S)
    assert result.returncode == status, result
    return result.stdout.splitlines()


def build(folder: Path, package: str, source: Path, *compiler: str) -> Path:
    flags = install(folder / "installed", package)
    subprocess.check_call(
        [*compiler, "-Wall", "-Werror", source, "-o", folder / source.stem, *flags])
    return folder / source.stem


def test_misuse_fails_with_one_message_and_spoils_nothing(job: Job, states: States,
                                                          railyard: Railyard) -> None:
    outcome = job.run(
        "start c 1 finalize route plain init", "init complete start-restart complete-restart",
        "config SCR_FLUSH=1 current - current nothing", f"start {'n' * 1024} 1",
        lambda rank: f"start c {8 if rank == 1 else 1}",
        states.load("c"), "start c 1 start d 1 have write c/state-@",
        only(3, f"route - route '' route ../outside route {'n/' * 512}"),
        "complete version finalize finalize")
    collective = ["start", "finalize", "init", "complete", "start-restart", "complete-restart",
                  "current", "current", "start", "start", "start", "have"]
    assert outcome.failures[:3] == [[*collective, "finalize"]] * 3
    assert outcome.failures[3] == [*collective, *["route"] * 4, "finalize"]
    assert len(outcome.messages) == len(outcome.failures[3]) + 1, outcome.messages
    assert all(message.startswith("railyard: ") for message in outcome.messages)
    assert outcome.answers("route") == ["plain"] and outcome.answers("version") == ["v3.1.0"]
    assert railyard.version_names(job.prefix) == ["c"]


def test_datasets_with_no_name_are_numbered_across_runs(job: Job, states: States,
                                                        railyard: Railyard) -> None:
    job.succeed(states.load("one"), "start-checkpoint write state-@ complete-checkpoint")
    outcome = job.succeed(states.restart(), states.load("two"), "start - 1 write state-@ complete")
    assert outcome.answers("start-restart") == ["scr.dataset.1"] and states.came_back("one")
    assert railyard.version_names(job.prefix) == ["scr.dataset.1", "scr.dataset.2"]


def test_the_example_halts_and_resumes_to_the_same_result(job: Job, railyard: Railyard,
                                                          tmp_path: Path) -> None:
    heat = build(tmp_path, "railyard-scr", HEAT, "mpicc", "-std=c99", "-pedantic")
    undisturbed = launch(job.with_env(SCR_PREFIX=str(tmp_path / "other")), heat, "35")
    railyard("halt", job.prefix, "--checkpoints", "2")
    assert launch(job, heat, "35", status=3)[-1] == "stopped at step 20"
    railyard("halt", job.prefix, "--clear")
    job.wipe("a")
    resumed = launch(job, heat, "35")
    assert resumed[0] == "restarted from step-20"
    assert resumed[-1] == undisturbed[-1] and resumed[-1].startswith("finished 35 steps")


def test_a_makefile_for_scr_and_axl_links(job: Job, railyard: Railyard, tmp_path: Path) -> None:
    install(tmp_path / "installed", "railyard")
    root = (tmp_path / "installed").rename(tmp_path / "moved") / "lib/railyard/scr"
    flags = [f"-I{root}/include", f"-L{root}/lib64", f"-Wl,-rpath,{root}/lib64"]
    subprocess.check_call(["mpicc", HEAT, "-o", tmp_path / "heat", *flags, "-lscr"])
    assert launch(job, tmp_path / "heat", "10")[-1].startswith("finished 10 steps")
    assert railyard.version_names(job.prefix) == ["step-10"]
    subprocess.check_call(["mpifort", SOURCES / "caller.f90", "-o", tmp_path / "f", *flags,
                           "-lscrf"])

    for compiler, header, call in [("cc", "axl.h", "AXL_Init()"), (
            "mpicc", "axl_mpi.h", "MPI_Init(0, 0) || AXL_Init_comm(MPI_COMM_WORLD) || "
            "MPI_Finalize()")]:
        (tmp_path / "a.c").write_text(f"#include <{header}>\nint main(void) {{ return {call}; }}")
        subprocess.check_call([compiler, tmp_path / "a.c", "-o", tmp_path / "a", *flags, "-laxl"])
        launch(job, tmp_path / "a")

    # As SCR's Python module opens it.
    subprocess.check_call([sys.executable, "-c", "import ctypes, sys; "
                           "ctypes.CDLL(sys.argv[1]).SCR_Get_version()", root / "lib/libscr.so"],
                          env={})


def test_fortran(job: Job, railyard: Railyard, tmp_path: Path) -> None:
    need(shutil.which("gfortran") is not None, "gfortran")
    program = build(tmp_path, "railyard-scr", SOURCES / "caller.f90", "mpifort")
    assert launch(job, program) == ["afresh"]
    assert railyard.version_names(job.prefix) == ["named"]
    assert launch(job, program) == ["named"]


def test_checkpointers_on_two_communicators(job: Job, railyard: Railyard, tmp_path: Path) -> None:
    program = build(tmp_path, "railyard", SOURCES / "halves.cpp", "mpicxx", "-std=c++20",
                    "-DOMPI_SKIP_MPICXX")
    assert launch(job, program) == []
    assert sorted(launch(job, program)) == ["half-0 had 100", "half-1 had 101"]
    assert railyard.version_names(job.prefix / "half-1") == ["dataset.1", "dataset.2"]
