"""librailyard_mpiio.so under Open MPI. Every run also checks that all ranks got the same result."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.command import PATIENCE_S, Railyard
from harness.installing import install
from harness.needs import need
from harness.places import Folder, Place
from harness.scr import flip_a_bit
from harness.trees import MIB, make_tree
from lab.job import OPEN_MPI

RANKS = 3
HOWS = ("own", "at", "all", "at_all", "later", "later_all", "split")


@dataclass(frozen=True)
class Mpi:
    railyard: Railyard

    def with_env(self, **variables: str) -> "Mpi":
        return Mpi(self.railyard.with_env(**variables))

    def launch(self, *words: str | Path) -> "subprocess.CompletedProcess[str]":
        environment = {**OPEN_MPI, "RAILYARD_QUIET": "1", **self.railyard.environment}
        return subprocess.run(["mpirun", "-n", str(RANKS), *words], env=environment, text=True,
                              cwd=environment["HOME"], capture_output=True, timeout=PATIENCE_S)

    def run(self, script: str, *wrapper: str) -> tuple[list[str], list[str]]:
        """The outcome of each verb of mpiio_driver.c, and Railyard's messages."""
        build = Path(self.railyard.executable).parents[1]
        done = self.launch("-x", f"LD_PRELOAD={build}/lib/librailyard_mpiio.so", *wrapper,
                           build / "bin/mpiio_driver", *script.split())
        assert (done.returncode != 0) == script.endswith("die"), done
        return ([line.split()[1] for line in done.stdout.splitlines() if len(line.split()) == 3],
                [line for line in done.stderr.splitlines() if line.startswith("railyard: ")])

    def succeeds(self, script: str) -> list[int]:
        """Returns the sizes and positions that it asked for."""
        outcomes, messages = self.run(script)
        assert outcomes and not messages, messages
        assert all(each == "ok" or each.isdigit() for each in outcomes), outcomes
        return [int(each) for each in outcomes if each.isdigit()]

    def restored(self, container: str | Path) -> dict[str, bytes]:
        folder = Path(self.railyard.environment["HOME"]) / "restored"
        shutil.rmtree(folder, ignore_errors=True)
        self.railyard("restore", container, folder)
        return Folder(folder).contents()


@pytest.fixture
def mpi(railyard: Railyard) -> Mpi:
    need(shutil.which("ompi_info") is not None, "Open MPI")
    return Mpi(railyard)


@pytest.fixture(params=["ompio", "romio321"])
def each_mpi(request: pytest.FixtureRequest, mpi: Mpi) -> Mpi:
    return mpi.with_env(OMPI_MCA_io=request.param)


def test_every_call_does_what_it_does_to_a_plain_file(each_mpi: Mpi, tmp_path: Path) -> None:
    def script(prefix: str) -> str:
        return " ".join(
            f"open {prefix}{how} rwc write {how} {grain} {grain * 30} {seed} sync sync rotate "
            f"read {how} {grain} {grain * 30} {seed} size close"
            for seed, (how, grain) in enumerate(zip(HOWS, (1, 4097, 7, 100_000, 13, 512, 3)))
        ) + (f" open {prefix}at rwa position resize 1000 size write at 9 90 8 sync resize 900 close"
             f" open {prefix}own rw write at 2 600 9 resize 100 write at 2 10 10 preallocate 50"
             f" size close open {prefix}gone rwcd write at 5 50 0 close delete {prefix}split")

    plain = make_tree(tmp_path / "plain", {})
    # Open MPI's ROMIO has no non-blocking collectives of its own.
    expected = each_mpi.with_env(OMPI_MCA_io="ompio").succeeds(script("plain/"))
    assert each_mpi.succeeds(script("railyard:box/")) == expected
    assert each_mpi.restored("box") == Folder(plain).contents()


def test_ranks_share_a_file_in_every_store(mpi: Mpi, store: Place, tmp_path: Path) -> None:
    turns = f"{MIB} {3 * MIB} 1"
    name = f"railyard:{store / 'box/out.dat'}"
    mpi.succeeds(f"open {name} wc write all {turns} close rotate open {name} r read all {turns} "
                 f"close open plain wc write all {turns} close")
    assert mpi.restored(store / "box") == {"out.dat": (tmp_path / "plain").read_bytes()}


def test_a_rank_sees_and_overwrites_its_own_collective_writes(each_mpi: Mpi) -> None:
    each_mpi.succeeds("open railyard:box/f rwc write all 8 800 1 read at 8 800 1 write at 8 800 2 "
                      "write all 8 800 3 sync rotate read all 8 800 3 close")


@pytest.mark.parametrize("way", ["lockedfile", "individual"])
def test_open_mpi_needs_no_shared_folder_among_nodes(mpi: Mpi, way: str) -> None:
    assert mpi.with_env(OMPI_MCA_sharedfp=way).succeeds(
        "open railyard:box/f rwc write all 8 80 1 sync rotate read all 8 80 1 size close") == [240]


def test_a_killed_job_leaves_the_file_as_of_its_last_sync(mpi: Mpi, tmp_path: Path) -> None:
    staging = make_tree(tmp_path / "staging", {})
    mpi.with_env(TMPDIR=str(staging)).run(
        "open plain wc write all 64 6400 1 close open railyard:box/f wc write all 64 6400 1 sync "
        f"resize 0 write all {4 * MIB} {8 * MIB} 2 die")
    assert mpi.restored("box") == {"f": (tmp_path / "plain").read_bytes()}
    assert not [path for path in Folder(staging).paths() if "railyard" in path]


def test_the_nearest_container_takes_the_file(mpi: Mpi, small: Path, tmp_path: Path) -> None:
    mpi.railyard("save", small, "runs/box")
    mpi.succeeds("open railyard:runs/box/meta/config r close "
                 f"open railyard:{tmp_path}/runs//box/new/deep/f wc close "
                 "open railyard:runs/other/f wc close")
    assert mpi.restored("runs/box") == {**Folder(small).contents(), "new/deep/f": b""}
    assert mpi.restored("runs/other") == {"f": b""}


def test_refusals_are_errors_with_one_message(mpi: Mpi, tmp_path: Path) -> None:
    outcomes, messages = mpi.run(
        "open railyard:nowhere/f r open railyard:box/f wc atomic close open railyard:box/f wce "
        "open railyard:box/g rw open railyard:box/f rc open railyard:box/ r open railyard: r "
        "open railyard:s3://lab wc delete railyard:box/g")
    assert outcomes == ["no-such-file", "ok", "unsupported", "ok", "exists", "no-such-file",
                        "bad-mode", "bad-file", "bad-file", "bad-file", "no-such-file"]
    assert len(messages) == 5 + RANKS, messages
    assert not (tmp_path / "nowhere").exists()
    assert mpi.run("open railyard:box/f w shared close open plain wc shared atomic close")[0] == [
        "ok", "unsupported", "ok", "ok", "ok", "ok", "ok"]


def test_damage_is_an_error(each_mpi: Mpi, tmp_path: Path) -> None:
    each_mpi.succeeds(f"open whole wc write at {MIB} {MIB} 1 close")
    tree = make_tree(tmp_path / "tree", {"f": (tmp_path / "whole").read_bytes()})
    each_mpi.railyard("save", tree, "box", "--name", "v")
    flip_a_bit(tmp_path / "box/v/f")
    outcomes, messages = each_mpi.run(
        "open railyard:box/f r " + " ".join(f"read {how} 4096 {MIB} 1" for how in ("at", "later"))
        + " close")
    assert outcomes == ["ok", "failed", "failed", "ok"]
    assert messages and all("box/v/f" in message for message in messages)


def test_after_one_ranks_failed_write_nothing_is_committed(each_mpi: Mpi, tmp_path: Path) -> None:
    each_mpi.succeeds("open railyard:box/f wc write at 8 80 1 close")
    before = each_mpi.restored("box")
    outcomes, _ = each_mpi.run(
        "open railyard:box/f w write at 8 80 2 sync close", "sh", "-c",
        '[ "$OMPI_COMM_WORLD_RANK" = 1 ] && export TMPDIR=/proc; exec "$0" "$@"')
    assert outcomes == ["ok", "differs", "failed", "failed"]
    assert each_mpi.restored("box") == before


@pytest.mark.parametrize("binding", ["-UMODERN", "-DMODERN"])
def test_a_linked_fortran_program(mpi: Mpi, binding: str, tmp_path: Path) -> None:
    need(shutil.which("gfortran") is not None, "gfortran")
    flags = install(tmp_path / "prefix", "railyard-mpiio")
    subprocess.check_call(["mpif90", binding, Path(__file__).parent / "mpiio/caller.F90", *flags,
                           "-o", "caller"], cwd=tmp_path)
    for name in ("plain", "railyard:box/f"):
        done = mpi.launch("./caller", name)
        assert done.returncode == 0, done
    assert mpi.restored("box") == {"f": (tmp_path / "plain").read_bytes()}
