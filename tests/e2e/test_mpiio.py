"""librailyard_mpiio.so under Open MPI and MPICH. Every run also checks that all ranks agree."""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from harness.command import PATIENCE_S, Railyard
from harness.installing import install
from harness.mounting import Mounter
from harness.needs import need
from harness.places import Folder, Place
from harness.scr import flip_a_bit
from harness.trees import MIB, make_tree
from lab.job import OPEN_MPI
from tools.surface import symbols

RANKS = 3
ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).parent / "mpiio"
BINDINGS = ("-UMODERN", "-DMODERN")
IN_TWO_MOUNTS = ("sh", "-c", 'cd node$((OMPI_COMM_WORLD_RANK % 2)) && exec "$@"', "-")
HOWS = ("own", "at", "all", "at_all", "later", "later_all", "split")


@dataclass(frozen=True)
class Mpi:
    railyard: Railyard
    build: Path
    launcher: tuple[str, ...] = ("mpirun", "-n", str(RANKS))

    @property
    def preloading(self) -> tuple[str, ...]:
        return "env", f"LD_PRELOAD={self.build}/lib/librailyard_mpiio.so"

    def with_env(self, **variables: str) -> "Mpi":
        return replace(self, railyard=self.railyard.with_env(**variables))

    def launch(self, *words: str | Path) -> "subprocess.CompletedProcess[str]":
        environment = {**OPEN_MPI, "RAILYARD_QUIET": "1", **self.railyard.environment}
        return subprocess.run([*self.launcher, *words], env=environment, text=True,
                              cwd=environment["HOME"], capture_output=True, timeout=PATIENCE_S)

    def run(self, script: str, *wrapper: str) -> tuple[list[str], list[str]]:
        """The outcome of each verb of mpiio_driver.c, and Railyard's messages."""
        done = self.launch(*self.preloading, *wrapper, self.build / "bin/mpiio_driver",
                           *script.split())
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
    return Mpi(railyard, Path(railyard.executable).parents[1])


@pytest.fixture(params=["ompio", "romio321"])
def each_mpi(request: pytest.FixtureRequest, mpi: Mpi) -> Mpi:
    return mpi.with_env(OMPI_MCA_io=request.param)


def compare_every_call(mpi: Mpi, tmp_path: Path) -> None:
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
    expected = mpi.with_env(OMPI_MCA_io="ompio").succeeds(script("plain/"))
    assert mpi.succeeds(script("railyard:box/")) == expected
    assert mpi.restored("box") == Folder(plain).contents()


def test_every_call_does_what_it_does_to_a_plain_file(each_mpi: Mpi, tmp_path: Path) -> None:
    compare_every_call(each_mpi, tmp_path)


def test_ranks_share_a_file_in_every_store(mpi: Mpi, store: Place, tmp_path: Path) -> None:
    turns = f"{MIB} {3 * MIB} 1"
    name = f"railyard:{store / 'box/out.dat'}"
    mpi.succeeds(f"open {name} wc write all {turns} close rotate open {name} r read all {turns} "
                 f"close open plain wc write all {turns} close")
    assert mpi.restored(store / "box") == {"out.dat": (tmp_path / "plain").read_bytes()}


def test_ranks_in_two_mounts_share_a_file_without_the_library(each_mpi: Mpi, mount: Mounter,
                                                              tmp_path: Path) -> None:
    for node in "01":
        mount("box", at=tmp_path / f"node{node}")
    # Fine turns make independent calls sieve: they lock, read and write back the others' bytes.
    script = " ".join(f"open {how} rwc write {how} {grain} {grain * 50} 1 sync sync rotate "
                      f"read {how} {grain} {grain * 50} 1 close"
                      for how, grain in (("own", 4), ("at_all", 4097)))
    done = each_mpi.launch(*IN_TWO_MOUNTS, each_mpi.build / "bin/mpiio_driver", *script.split())
    assert done.returncode == 0, done
    assert [line.split()[1] for line in done.stdout.splitlines()] == ["ok"] * 14, done
    assert {name: len(data) for name, data in each_mpi.restored("box").items()} == {
        "own": RANKS * 4 * 50, "at_all": RANKS * 4097 * 50}


def test_a_rank_sees_and_overwrites_its_own_collective_writes(each_mpi: Mpi) -> None:
    each_mpi.succeeds("open railyard:box/f rwc write all 8 800 1 read at 8 800 1 write at 8 800 2 "
                      "write all 8 800 3 sync rotate read all 8 800 3 close")


# The driver passes a barrier before and after each read or write.
TAKING_OVER = ("open railyard:other/f rwc write at 8 800 1 rotate read at 8 800 1 "
               "write own 8 800 2 rotate read later 8 800 2 resize 0 write at 8 400 3 rotate "
               "write at 8 400 4 close open railyard:other/f r read at 8 400 4 close")


def test_after_a_barrier_ranks_see_and_overwrite_each_others_bytes(each_mpi: Mpi) -> None:
    each_mpi.succeeds(TAKING_OVER)


def python_program(name: str) -> tuple[str | Path, ...]:
    return sys.executable, "-m", "mpi4py.run", PROGRAMS / name


@pytest.mark.parametrize("thread_level", ["single", "multiple"])
def test_accesses_take_effect_in_the_order_of_any_mpi_call(mpi: Mpi, thread_level: str,
                                                           tmp_path: Path) -> None:
    done = mpi.launch(*mpi.preloading, *python_program("ordering.py"), thread_level)
    assert done.returncode == 0 and not done.stderr, done.stderr
    found, old = mpi.restored("box"), b"." * 10_000
    shared = found.pop("shared")
    assert sorted(shared[:36]) == sorted(b"012" * 12) and shared[36:] == b"011222abc"
    ways = ("barrier", "broadcast", "ibarrier", "topology", "other", "message", "third", "polling",
            "pair")
    assert found == {
        **dict.fromkeys(ways, b"." + b"0" * 10_000 + b"12"), "collective": b"xxx2" + old[4:],
        "pair-0": b"xx" + old[2:], "pair-1": b"x" + old[1:], "unordered": b"2" * 10_000,
        "atomic": (b"=" + old[:99]) * 100, "twice": b"012.!",
        **({"threads": b"444" + old[3:]} if thread_level == "multiple" else {})}
    assert not list((tmp_path / "box/.railyard/work/groups").iterdir())


def test_views_and_memory_of_every_kind_of_datatype(mpi: Mpi) -> None:
    alone = replace(mpi, launcher=("mpirun", "-n", "1"))
    done = alone.launch(*mpi.preloading, *python_program("datatypes.py"))
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("flags", [(), ("--write-back",)])
def test_a_plain_path_gets_the_rollback_and_keeps_its_posix_calls(
        mpi: Mpi, mount: Mounter, store: Place, flags: tuple[str, ...], tmp_path: Path) -> None:
    for node in "01":
        mount(store / "box", *flags, at=tmp_path / f"node{node}")
    for ending, content in (((), b"xxxd012"), (("die",), b"head012")):
        done = mpi.launch(*IN_TWO_MOUNTS, *mpi.preloading, *python_program("plain_path.py"),
                          *ending)
        assert (done.returncode == 0) == (not ending), done.stderr
        assert "left to the mount" not in done.stderr
        assert mpi.restored(store / "box") == {"out.dat": content}
        for node in "01":
            (tmp_path / f"node{node}/out.dat").unlink(missing_ok=True)


def test_a_rank_that_cannot_go_past_its_mount_leaves_the_file_to_it(mpi: Mpi, mount: Mounter,
                                                                    tmp_path: Path) -> None:
    mount("box", at=tmp_path / "node")
    outcomes, messages = mpi.run("open node/f rwce write at 8 80 1 read at 8 80 1 close",
                                 "env", "RAILYARD_MEMORY=nonsense")
    assert outcomes == ["ok"] * 4 and len(messages) == 1 and "left to the mount" in messages[0]
    assert len(mpi.restored("box")["f"]) == 80 * RANKS


def test_the_library_changes_nothing_for_other_files(mpi: Mpi) -> None:
    assert all(re.match("P?MPI_", name) for name in symbols(mpi.build / "lib/librailyard_mpiio.so"))
    plain, preloaded = (subprocess.check_output([*words, "env"], env={}, text=True).splitlines()
                        for words in ((), mpi.preloading))
    assert preloaded == [*plain, mpi.preloading[1]]


def test_parallel_hdf5_needs_no_flush(mpi: Mpi, tmp_path: Path) -> None:
    flags = subprocess.run(["pkg-config", "--cflags", "--libs", "hdf5-openmpi"], text=True,
                           capture_output=True).stdout.split()
    need(bool(flags) and shutil.which("h5dump") is not None, "parallel HDF5, and HDF5's tools")
    subprocess.check_call(["mpicc", PROGRAMS / "parallel_hdf5.c", *flags, "-o", tmp_path / "app"])
    for name in ("plain", "railyard:box/f"):
        done = mpi.launch(*mpi.preloading, "./app", name, "3000")
        assert done.returncode == 0, done
    mpi.restored("box")
    dumps = [subprocess.check_output(["h5dump", name], cwd=tmp_path).partition(b"\n")[2]
             for name in ("plain", "restored/f")]
    assert dumps[0] == dumps[1] and b"group-2999" in dumps[0]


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


def test_finalize_commits_a_file_that_was_never_closed(each_mpi: Mpi) -> None:
    each_mpi.succeeds("open railyard:box/f wc write at 8 80 1 sync write at 8 160 2")
    assert len(each_mpi.restored("box")["f"]) == 160 * RANKS
    each_mpi.succeeds("open railyard:box/f r")


def test_a_rank_that_ends_early_commits_nothing(mpi: Mpi) -> None:
    mpi.succeeds("open railyard:box/f wc write at 8 80 1 close")
    before = mpi.restored("box")
    done = mpi.launch(*mpi.preloading, sys.executable, "-c", """if True:
        from mpi4py import MPI
        file = MPI.File.Open(MPI.COMM_WORLD, "railyard:box/f", MPI.MODE_WRONLY)
        file.Set_size(0)
        assert MPI.COMM_WORLD.rank != 1
        file.Close()""")
    assert "have ended without closing it" in done.stderr and mpi.restored("box") == before


def test_no_container_is_made_among_other_files(mpi: Mpi, small: Path) -> None:
    outcomes, messages = mpi.run("open railyard:small/f wc")
    assert outcomes != ["ok"] and len(messages) == 1 and "cont create" in messages[0]
    assert not (small / ".railyard").exists()


def test_the_nearest_container_takes_the_file(mpi: Mpi, small: Path, tmp_path: Path) -> None:
    mpi.railyard("save", small, "runs/box")
    mpi.succeeds("open railyard:runs/box/meta/config r close "
                 f"open railyard:{tmp_path}/runs//box/new/deep/f wc close "
                 "open railyard:runs/other/f wc close")
    assert mpi.restored("runs/box") == {**Folder(small).contents(), "new/deep/f": b""}
    assert mpi.restored("runs/other") == {"f": b""}


def test_refusals_are_errors_with_one_message(mpi: Mpi, tmp_path: Path) -> None:
    outcomes, messages = mpi.run(
        "open railyard:nowhere/f r open railyard:box/f wc resize -1 close open railyard:box/f wce "
        "open railyard:box/g rw open railyard:box/f rc open railyard:box/ r open railyard: r "
        "open railyard:s3://lab wc delete railyard:box/g")
    assert outcomes == ["no-such-file", "ok", "failed", "ok", "exists", "no-such-file",
                        "bad-mode", "bad-file", "bad-file", "bad-file", "no-such-file"]
    assert len(messages) == 6, messages
    assert not (tmp_path / "nowhere").exists()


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


def compare_fortran(mpi: Mpi, home: Path, compiler: str, binding: str, *flags: str) -> None:
    need(shutil.which("gfortran") is not None, "gfortran")
    subprocess.check_call([compiler, binding, PROGRAMS / "caller.F90", *flags, "-o", "caller"],
                          cwd=home)
    for name in ("plain.dat", f"railyard:box{binding}/f"):
        done = mpi.launch("./caller", name)
        assert done.returncode == 0, done
    assert mpi.restored(f"box{binding}") == {"f": (home / "plain.dat").read_bytes()}


@pytest.mark.parametrize("binding", BINDINGS)
def test_a_linked_fortran_program(mpi: Mpi, binding: str, tmp_path: Path) -> None:
    compare_fortran(mpi, tmp_path, "mpif90", binding,
                    *install(tmp_path / "prefix", "railyard-mpiio"))


def test_c_and_fortran_under_mpich(railyard: Railyard, tmp_path: Path) -> None:
    need(shutil.which("mpicxx.mpich") is not None, "MPICH")
    core, build = Path(railyard.executable).parents[1] / "lib", tmp_path / "mpich"
    # A build serves one MPI. As one source, this front end takes a fraction of the time.
    sources = [*ROOT.glob("src/front/mpiio/*.cpp"), *ROOT.glob("src/front/places/*.cpp"),
               *ROOT.glob("src/front/mpi/*.cpp")]
    make_tree(build, {"lib/all.cpp": "".join(f'#include "{each}"\n' for each in sources).encode(),
                      "bin/driver.c": (ROOT / "lab/mpiio_driver.c").read_bytes()})
    subprocess.check_call(["mpicc.mpich", "driver.c", "-o", "mpiio_driver"], cwd=build / "bin")
    subprocess.check_call(
        ["mpicxx.mpich", "-std=c++20", "-shared", "-fPIC", "-fvisibility=hidden", "all.cpp",
         "-DMPICH_SKIP_MPICXX", f"-I{ROOT}/src", f"-I{ROOT}/include", f"-L{core}",
         f"-Wl,-rpath,{core}", "-lrailyard", "-lfmt", "-o", "librailyard_mpiio.so"],
        cwd=build / "lib")
    # Its ranks spin while they wait, so there are only two.
    mpich = Mpi(railyard.with_env(UCX_TLS="self,posix"), build, (
        "mpirun.mpich", "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n", "2"))
    compare_every_call(mpich, tmp_path)
    mpich.succeeds(TAKING_OVER)
    assert mpich.succeeds("open railyard:box/shared rwc atomic shared shared size close") == [4]
    for binding in BINDINGS:
        compare_fortran(mpich, tmp_path, "mpif90.mpich", binding, "-Wl,--no-as-needed",
                        f"{build}/lib/librailyard_mpiio.so")
