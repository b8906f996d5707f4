"""The HDF5 driver, under h5py: linked with Debian's HDF5 1.10, and as a plug-in of 1.14."""

import re
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from harness.command import PATIENCE_S, Railyard
from harness.installing import install
from harness.mounting import Mounter
from harness.needs import need
from harness.places import Folder, Place
from harness.scr import flip_a_bit
from harness.trees import make_tree
from lab.hdf5_crash import WRITER, are_as_flushed, kill_at_random

PRELUDE = """\
import os, sys, h5py, numpy
from hdf5_writer import open_file
def error_of(call, *args, **options):
    try:
        call(*args, **options)
    except Exception as error:
        return error
    raise AssertionError("no error")
def write(name, value, mode="w"):
    with open_file(name, mode) as file:
        file["x"] = value
def read(name):
    with open_file(name, "r") as file:
        return file["x"][()]
def follow(file, link):  # file[link] would open the other file with the default driver.
    return h5py.Dataset(h5py.h5o.open(file.id, link))[()]
def run(script):
    assert os.spawnl(os.P_WAIT, sys.executable, sys.executable, "-c", sys.argv[1] + script) == 0
"""


@dataclass(frozen=True)
class Hdf5:
    railyard: Railyard
    programs: Path
    python: str
    driver: dict[str, str]

    @property
    def home(self) -> Path:
        return Path(self.railyard.environment["HOME"])

    @property
    def environment(self) -> dict[str, str]:
        return {**self.railyard.environment, **self.driver, "RAILYARD_QUIET": "1",
                "PYTHONPATH": str(WRITER.parent), "OPENBLAS_NUM_THREADS": "1"}

    def plain(self) -> "Hdf5":
        return replace(self, driver={})

    def into(self, container: str | Path) -> "Hdf5":
        return replace(self, driver={**self.driver, "HDF5_DRIVER_CONFIG": str(container)})

    def launch(self, *words: str | Path, code: int = 0) -> "subprocess.CompletedProcess[str]":
        done = subprocess.run(words, env=self.environment, cwd=self.home, text=True,
                              capture_output=True, timeout=PATIENCE_S)
        assert done.returncode == code, done.stderr
        return done

    def __call__(self, script: str, code: int = 0) -> list[str]:
        """Returns Railyard's messages."""
        done = self.launch(self.python, "-c", PRELUDE + textwrap.dedent(script), PRELUDE, code=code)
        return [line for line in done.stderr.splitlines() if line.startswith("railyard: ")]

    def restored(self, container: str | Path) -> Path:
        shutil.rmtree(self.home / "restored", ignore_errors=True)
        self.railyard("restore", container, self.home / "restored")
        return self.home / "restored"

    def dump(self, name: str | Path) -> str:
        return self.launch(self.programs / "h5dump", name).stdout.partition("\n")[2]


@pytest.fixture
def linked(railyard: Railyard) -> Hdf5:
    library = Path(railyard.executable).parents[1] / "lib/librailyard_hdf5.so"
    need(library.exists() and Path("/usr/bin/h5dump").exists(), "HDF5 and its tools")
    return Hdf5(railyard, Path("/usr/bin"), sys.executable, {"DRIVER_LIBRARY": str(library)})


@pytest.fixture
def plugged(railyard: Railyard) -> Hdf5:
    build = Path(railyard.executable).parents[1]
    prefix = re.search("RAILYARD_HDF5_PLUGIN_FOR:.*=(.+)", (build / "CMakeCache.txt").read_text())
    need(prefix is not None, "HDF5 1.14")
    return Hdf5(railyard, Path(prefix[1], "bin"), f"{prefix[1]}/bin/python",
                {"HDF5_DRIVER": "railyard", "HDF5_PLUGIN_PATH": str(build / "lib/hdf5/plugin")})


@pytest.fixture(params=["linked", "plugged"])
def hdf5(request: pytest.FixtureRequest) -> Hdf5:
    return request.getfixturevalue(request.param)


def test_files_are_those_of_a_plain_folder(hdf5: Hdf5, s3: Place) -> None:
    (hdf5.home / "sub").mkdir()
    for way in (hdf5.into(s3 / "box"), hdf5.plain()):
        way.launch(hdf5.python, WRITER, "8")
    restored, plain = Folder(hdf5.restored(s3 / "box")), Folder(hdf5.home)
    assert restored.paths() == ["new.h5", "sub/old.h5"]
    assert restored.read("sub/old.h5") == plain.read("sub/old.h5")
    # The newer format records when each group was changed.
    assert len(restored.read("new.h5")) == len(plain.read("new.h5"))
    assert are_as_flushed(restored.root, {"new.h5": 8})


def test_a_writer_that_is_killed_again_and_again_loses_no_flush(hdf5: Hdf5) -> None:
    for seed in range(3):
        flushed = kill_at_random(hdf5.python, hdf5.into("box").environment, hdf5.home, seed)
        assert len(flushed) == 2 and are_as_flushed(hdf5.restored("box"), flushed), seed


def test_nothing_but_a_files_own_flush_or_close_commits_it(hdf5: Hdf5) -> None:
    hdf5.into("box")("""
        for name in ("emptied", "changed"):
            write(name, 1)
        files = [open_file(name, mode, libver="latest", userblock_size=size) for name, mode, size in
                 (("emptied", "w", None), ("changed", "r+", None), ("new/never", "w", None),
                  ("flushed", "w", 512))]
        files[3]["x"] = 1
        files[3].flush()
        for file in files:
            file["more"] = numpy.arange(1_000_000)
            file["more"].flush()
            file["more"].refresh()
        write("closed", 1)
        os.kill(os.getpid(), 9)
        """, code=-9)
    assert Folder(hdf5.restored("box")).paths() == ["changed", "closed", "emptied", "flushed"]
    hdf5.plain()("""
        for name in os.listdir("restored"):
            with open_file("restored/" + name, "r+") as file:
                assert list(file) == ["x"] and file["x"][()] == 1, name
        """)


def test_a_key_is_kept_and_a_path_is_normalised(linked: Hdf5, ceph: Place) -> None:
    linked(f"""
        top = "railyard:{ceph / ""}"
        write(top + "a/box/f.h5", 1)
        assert isinstance(error_of(read, top + "a//box/f.h5"), FileNotFoundError)
        write(top + "a//box/./f.h5", 2)
        assert [read(top + name) for name in ("a/box//./sub/../f.h5", "a//box/f.h5")] == [1, 2]
        assert "means nothing" in str(error_of(read, top + "x/../a/box/f.h5"))
        assert "leads out" in str(error_of(read, top + "a/box/../f.h5"))
        """)
    assert {path.split("/.railyard")[0] for path in ceph.paths()} == {"a/box", "a//box"}


def test_a_path_may_have_names_that_the_server_refuses(linked: Hdf5, s3: Place) -> None:
    linked(f"""
        write("{s3 / "box/./f.h5"}", 1)
        assert read("{s3 / "box//sub/../f.h5"}") == 1
        """)
    assert Folder(linked.restored(s3 / "box")).paths() == ["f.h5"]


def test_names_modes_and_links(hdf5: Hdf5) -> None:
    hdf5.plain()("write('input.h5', 7)")
    assert not hdf5("""
        write("box/a.h5", 1)
        os.link("input.h5", "box/local.h5")
        assert isinstance(error_of(read, "box/local.h5"), FileNotFoundError)
        write("railyard:box/deep/b.h5", 2, "x")
        assert read(os.path.abspath("box/deep/b.h5")) == 2 and read("input.h5") == 7
        assert isinstance(error_of(read, "box/none.h5"), FileNotFoundError)
        assert isinstance(error_of(read, "nowhere/a.h5"), FileNotFoundError)
        assert isinstance(error_of(write, "box/a.h5", 3, "x"), FileExistsError)
        assert "ordinary file" in str(error_of(write, "input.h5", 3, "a"))
        assert "names no file" in str(error_of(write, "railyard:box/", 3))
        assert isinstance(error_of(write, "box/deep", 3), IsADirectoryError)
        with open_file("box/c.h5", "w") as file:
            file["x"] = 3
            file["link"] = h5py.ExternalLink("deep/b.h5", "x")
            assert read("box/./c.h5") == 3 and follow(file, b"link") == 2
            assert "already open" in str(error_of(write, "box/c.h5", 4))
        """)
    assert not hdf5.into("box/")("""
        assert follow(open_file("c.h5", "r"), b"link") == 2
        assert read("/a.h5") == read("railyard:box/a.h5") == 1
        assert isinstance(error_of(read, "input.h5"), FileNotFoundError)
        """)
    assert Folder(hdf5.restored("box")).paths() == ["a.h5", "c.h5", "deep/b.h5"]
    assert not (hdf5.home / "nowhere").exists()


def test_a_reader_keeps_its_flush_and_a_second_writer_is_refused(linked: Hdf5) -> None:
    [message] = linked.into("box")("""
        write("read", numpy.arange(100_000))
        write("written", 1)
        reader, writer = open_file("read", "r"), open_file("written", "r+")
        writer["mine"] = 2
        run("with open_file('read', 'r+') as a, open_file('written', 'r+') as b:"
            " a['x'][:] = 0; b['x'][()] = 3")
        assert read("read")[-1] == reader["x"][-1] == 99_999
        error_of(writer.flush)
        os._exit(0)
        """)
    assert "box/written: another process has changed" in message
    linked.into("box")("assert read('written') == 3 and list(open_file('written', 'r')) == ['x']")


def test_a_second_writer_shows_though_it_keeps_the_time(linked: Hdf5, mount: Mounter) -> None:
    [message] = linked.into("box")(f"""
        write("f", 1)
        writer, path = open_file("f", "r+"), "{mount("box")}/f"
        writer["mine"] = 2
        before = os.stat(path)
        with open(path, "r+b") as other:
            other.write(b"other")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        error_of(writer.flush)
        os._exit(0)
        """)
    assert "box/f: another process has changed" in message


def test_of_two_that_make_a_file_the_second_to_flush_is_refused(linked: Hdf5) -> None:
    assert linked.into("box")("""
        slow = open_file("f", "w")
        slow["x"] = 1
        run("write('f', 2)")
        error_of(slow.flush)
        slow["y"] = 1
        error_of(slow.flush)
        run("assert read('f') == 2")
        os._exit(0)
        """)
    assert Folder(linked.restored("box")).paths() == ["f"]


def test_swmr_is_refused_and_leaves_no_mark(hdf5: Hdf5) -> None:
    [message] = hdf5.into("box")("""
        file = open_file("f", "w", libver="latest")
        file["x"] = 1
        error_of(file.id.start_swmr_write)
        file.flush()
        os._exit(0)
        """)
    assert "SWMR is not supported" in message
    hdf5.restored("box")
    hdf5.plain()("assert read('restored/f') == 1")


def test_after_a_failed_write_nothing_is_committed(linked: Hdf5) -> None:
    messages = linked.into("box")("""
        import resource, signal
        write("f", numpy.arange(1_000_000))
        file = open_file("f", "r+")
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, -1))
        error_of(file["x"].write_direct, numpy.zeros(1_000_000, int))
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        error_of(file.flush)
        run("assert read('f').sum() == sum(range(1_000_000))")
        os._exit(0)
        """)
    assert "stays as of its last flush" in messages[-1]


def test_a_forked_child_cannot_commit_its_parents_file(linked: Hdf5) -> None:
    messages = linked.into("box")("""
        file = open_file("f", "w")
        file["x"] = numpy.arange(100_000)
        if os.fork() == 0:
            error_of(file.flush)
            os._exit(0)
        assert os.wait()[1] == 0
        file.close()
        assert read("f")[-1] == 99_999
        """)
    assert messages and all("forked" in message for message in messages)


def test_damage_is_an_error(linked: Hdf5) -> None:
    tree = make_tree(linked.home / "tree", {})
    linked.plain()("write('tree/f', numpy.arange(1_000_000))")
    linked.railyard("save", tree, "box", "--name", "v")
    flip_a_bit(linked.home / "box/v/f")
    linked("assert 'box/v/f' in str(error_of(read, 'box/f'))")


def test_a_virtual_datasets_unreadable_source_is_told_of(plugged: Hdf5, s3: Place) -> None:
    assert not plugged.into("box")(f"""
        write("{s3 / 'far/source.h5'}", [1, 2])
        layout = h5py.VirtualLayout((2,), "i8")
        layout[:] = h5py.VirtualSource("{s3 / 'far/source.h5'}", "x", (2,))
        with open_file("view.h5", "w") as file:
            file.create_virtual_dataset("x", layout)
        assert list(read("view.h5")) == [1, 2]
        error_of(read, "absent.h5")
    """)
    messages = plugged.into("box")("""
        os.environ["AWS_SECRET_ACCESS_KEY"] = "wrong"
        read("view.h5")
    """)
    assert messages and "credentials" in messages[0]


def test_hdf5s_own_tools_work_unchanged(plugged: Hdf5, s3: Place) -> None:
    plugged.plain()("write('input.h5', numpy.arange(1000))")
    plugged.launch(plugged.programs / "h5repack", "-f", "GZIP=1", "input.h5", s3 / "box/out.h5")
    assert (plugged.dump(s3 / "box/out.h5") == plugged.plain().dump("input.h5")
            == plugged.plain().dump(plugged.restored(s3 / "box") / "out.h5"))
    plugged(f"""
        import ctypes
        name = "{s3 / 'box/out.h5'}"
        assert ctypes.CDLL(h5py.h5f.__file__).H5Fdelete(name.encode(), ctypes.c_int64()) == 0
        assert isinstance(error_of(read, name), FileNotFoundError)
        """)


def test_a_linked_c_program_that_leaves_its_file_open(linked: Hdf5, s3: Place) -> None:
    flags = install(linked.home / "prefix", "railyard-hdf5")
    subprocess.check_call(["cc", "-std=c99", "-Wall", "-Werror", "-o", linked.home / "caller",
                           Path(__file__).parent / "hdf5/caller.c", *flags])
    linked.launch("./caller", "plain.h5")
    linked.launch("./caller", "out.h5", s3 / "box")
    assert "(0): 1, 2, 3" in linked.dump("plain.h5")
    assert linked.dump(linked.restored(s3 / "box") / "out.h5") == linked.dump("plain.h5")


def test_an_unchanged_c_program_that_leaves_its_file_open(plugged: Hdf5, s3: Place) -> None:
    prefix = plugged.programs.parent
    subprocess.check_call(
        ["cc", "-DUNCHANGED", f"-I{prefix}/include", Path(__file__).parent / "hdf5/caller.c", "-o",
         plugged.home / "caller", f"{prefix}/lib/libhdf5.so", f"-Wl,-rpath,{prefix}/lib"])
    plugged.into(s3 / "box").launch("./caller", "out.h5")
    assert "(0): 1, 2, 3" in plugged.plain().dump(plugged.restored(s3 / "box") / "out.h5")
