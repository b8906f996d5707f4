"""The Python package. Its reader is in test_reader.py."""

import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.needs import need
from harness.places import Place
from harness.python import Python
from harness.trees import contents


def test_transfers(python: Python, store: Place, small: Path, tmp_path: Path) -> None:
    python("""
        saved = railyard.save(Path("small"), args[0], "one", memory="16MiB")
        assert (saved.version, saved.files, saved.bytes) == ("one", 2, 300_002)
        assert [(each.name, each.files) for each in railyard.versions(args[0])] == [("one", 2)]
        assert railyard.restore(args[0], "out").version == "one"
        assert railyard.restore(args[0], "part", include="meta").files == 1
        assert railyard.restore(args[0] + "2", "none", if_exists=True).version is None
        railyard.copy(args[0] + "/one", b"copy", recursive=True)
    """, store / "box")
    assert contents(tmp_path / "out") == contents(tmp_path / "copy") == contents(small)


def test_a_save_takes_a_class_and_packs(railyard: Railyard, python: Python, small: Path,
                                        out: Path) -> None:
    railyard("pool", "create", "pool", "--target=t1", "--target=t2")
    python('railyard.save("small", "pool/box", oclass="RP_2", pack=True)')
    [version] = railyard.json("versions", "pool/box")
    assert (version["oclass"], version["pack"]) == ("RP_2", True)
    railyard("restore", "pool/box", out)
    assert contents(out) == contents(small)


def test_nodes_save_and_restore_their_own_folders(python: Python, tmp_path: Path) -> None:
    python("""
        from concurrent.futures import ProcessPoolExecutor
        def work(rank):
            own = {"node_local": True, "rank": rank, "size": 2, "node": f"n{rank}"}
            Path(f"in{rank}").mkdir()
            Path(f"in{rank}/shard{rank}").write_text(str(rank))
            railyard.save(f"in{rank}", "box", "one", **own)
            railyard.restore("box", f"out{rank}", **own)
        with ProcessPoolExecutor(2) as ranks:
            list(ranks.map(work, range(2)))
        assert railyard.versions("box")[0].files == 2
    """)
    for rank in range(2):
        assert contents(tmp_path / f"out{rank}") == contents(tmp_path / f"in{rank}")


def test_errors_are_the_matching_ones(python: Python, s3: Place, small: Path) -> None:
    python("""
        with raises(FileNotFoundError, "no container"):
            railyard.versions(args[0])
        railyard.save("small", args[0], "one")
        with raises(FileExistsError, "one"):
            railyard.save("small/meta", args[0], "one")
        with raises(OSError, "no setting 'memry'"):
            railyard.versions(args[0], memry=1)
        with raises(ValueError, "null"):
            railyard.versions("a\\0b")
        os.environ["AWS_SECRET_ACCESS_KEY"] = "wrong"
        with raises(PermissionError, "credentials"):
            railyard.versions(args[0])
    """, s3 / "box")


def test_open(railyard: Railyard, python: Python, s3: Place, small: Path, out: Path) -> None:
    railyard("save", small, s3 / "box", "--name", "one")
    python("""
        box, weights = args[0], Path("small/weights").read_bytes()
        with railyard.open(box, "weights", "rb") as file:
            assert file.read() == weights and file.seek(-299_990, os.SEEK_END) == 10
            assert file.readinto(buffer := bytearray(280_000)) and buffer == weights[10:280_010]
        for mode, text in (("x", "é\\n"), ("a", "two\\n")):
            with railyard.open(box, "new/er/notes", mode, encoding="utf-8") as file:
                file.write(text)
        with railyard.open(box, "weights", "r+b") as file:
            file.truncate(3)
            file.write(b"ab")
        assert railyard.open(box, "weights", "rb").read() == b"ab" + weights[2:3]
        assert railyard.open(box, "weights", "rb", version="one").read() == weights
        for kind, path, mode in ((FileNotFoundError, "no", "r"), (IsADirectoryError, "meta", "r"),
                                 (FileExistsError, "weights", "x"), (ValueError, "weights", "rw")):
            with raises(kind):
                railyard.open(box, path, mode)
    """, s3 / "box")
    railyard("restore", s3 / "box", out)
    assert (out / "new/er/notes").read_bytes() == "é\ntwo\n".encode()


def test_bad_arguments_leave_a_file_alone(python: Python) -> None:
    python("""
        with railyard.open("box", "notes", "w") as file:
            assert file.write("kept") and (file.mode, file.buffer.mode) == ("w", "wb")
        for mode, options in (("w", {"encoding": "utf-9"}), ("w", {"newline": "x"}),
                              ("w", {"errors": "no"}), ("wb", {"encoding": "utf-8"})):
            with raises((LookupError, ValueError)):
                railyard.open("box", "notes", mode, **options)
        with raises(OSError, "before the start"), railyard.open("box", "notes", "r+b") as file:
            file.truncate(-1)
        assert railyard.open("box", "notes", node=Path("a"), quiet=True, wait=1.5).read() == "kept"
    """)


def test_a_file_left_open_is_committed_at_exit(python: Python) -> None:
    python("file = railyard.open('box', 'notes', 'w'); file.write('last words')")
    assert python("say(railyard.open('box', 'notes').read())") == ["last words"]


def test_reading_makes_no_second_copy(python: Python) -> None:
    python("""
        import tracemalloc
        content = os.urandom(2**20 + 1) * 33
        with railyard.open("box", "large", "wb") as file:
            file.write(content)
        file, room = railyard.open("box", "large", "rb"), bytearray(len(content))
        tracemalloc.start()
        assert file.readinto(room) == len(room) and room == content
        assert tracemalloc.get_traced_memory()[1] < 2**20
        assert file.seek(0) == 0 and file.read() == content
        assert tracemalloc.get_traced_memory()[1] < len(content) + 2**20
    """)


def test_a_checkpointer_alone(railyard: Railyard, python: Python, store: Place) -> None:
    python("""
        from datetime import datetime
        with railyard.Checkpointer(args[0], cache="cache") as job:
            with job.restart() as found:
                assert found is None
            for name in ("one", "two"):
                with job.checkpoint(name) as folder:
                    (folder / "state").write_text(name)
            with raises(ZeroDivisionError), job.checkpoint("spoilt") as folder:
                (folder / "state").write_text(str(1 / 0))
            assert not job.should_exit()
        with railyard.Checkpointer(args[0], cache="other", end_time=datetime.now(),
                                   halt_margin=60) as job:
            with raises(ZeroDivisionError), job.restart() as found:
                assert (found.folder / "state").read_text() == found.name == "two"
                1 / 0
            with job.restart() as found:
                assert (found.folder / "state").read_text() == "one"
            assert job.should_exit()
    """, store / "box")
    assert railyard.version_names(store / "box") == ["one", "two"]


def test_a_checkpointer_starts_over_only_when_told(python: Python) -> None:
    python("""
        from pathlib import Path
        with railyard.Checkpointer("box", cache="cache") as job, job.checkpoint("old") as folder:
            (folder / "state").write_text("purged")
        for path in Path("box").rglob("state"):
            path.unlink()
        with railyard.Checkpointer("box", cache="new") as job:
            with raises(OSError, "start-afresh"), job.restart():
                pass
        with railyard.Checkpointer("box", cache="new", start_afresh=True) as job:
            with job.restart() as found:
                assert found is None
    """)


def test_a_checkpoint_is_what_its_block_wrote(python: Python) -> None:
    python("""
        with railyard.Checkpointer("box", cache="cache") as job:
            with raises(Exception, "allow_empty"), job.checkpoint("empty"):
                pass
            with raises(Exception, "follow_links"), job.checkpoint("linked") as folder:
                (folder / "state").symlink_to(os.__file__)
        with railyard.Checkpointer("box", cache="cache", follow_links=True) as job:
            with job.checkpoint("followed") as folder:
                (folder / "state").symlink_to(os.__file__)
            job.wait()
            with job.checkpoint("unfinished") as folder:
                (folder / "shard").write_text("early")
            (folder / ".metadata").write_text("late")
            with raises(OSError, "async_save"):
                job.wait()
        assert [each.name for each in railyard.versions("box")] == ["followed"]
    """)


def test_a_checkpoint_that_is_removed_as_it_is_written_fails(python: Python) -> None:
    python("""
        import shutil
        with railyard.Checkpointer("box", cache="cache") as job:
            with raises(OSError, "removed while"), job.checkpoint("half") as folder:
                (folder / "model").write_text("lost")
                shutil.rmtree(f"cache/railyard-{os.geteuid()}")
                folder.mkdir(parents=True, exist_ok=True)
                (folder / "optimizer").write_text("alone")
        assert "half" not in [each.name for each in railyard.versions("box")]
    """)


def test_a_checkpoint_may_follow_ctrl_c(python: Python) -> None:
    python("""
        with railyard.Checkpointer("box", cache="cache") as job:
            with raises(KeyboardInterrupt), job.checkpoint("cut"):
                raise KeyboardInterrupt
            with job.checkpoint("last") as folder:
                (folder / "state").write_text("saved")
        assert [each.name for each in railyard.versions("box")] == ["last"]
    """)


def test_a_link_that_has_changed_in_the_cache_is_not_offered(python: Python) -> None:
    python("""
        with railyard.Checkpointer("box", cache="cache", allow_empty=True) as job:
            with job.checkpoint() as folder:
                (folder / "link").symlink_to("right")
        (folder / "link").unlink()
        (folder / "link").symlink_to("wrong")
        with railyard.Checkpointer("box", cache="cache") as job, job.restart() as found:
            assert os.readlink(found.folder / "link") == "right"
    """)


def test_a_far_end_time_never_comes(python: Python) -> None:
    python("""
        from datetime import datetime
        for end_time in (datetime(9999, 1, 1), 1e10, float("inf")):
            with railyard.Checkpointer("box", cache="cache", end_time=end_time) as job:
                assert not job.should_exit()
    """)


@pytest.mark.parametrize("ending, code", [("sys.exit()", 0), ("sys.exit(3)", 3), ("1 / 0", 1)])
def test_a_lone_job_commits_however_it_ends(railyard: Railyard, python: Python, ending: str,
                                            code: int) -> None:
    job = python.start(f"""
        with railyard.Checkpointer("box", cache="cache", flush_every=5, end_time=2e9) as job:
            with job.checkpoint("last") as folder:
                (folder / "state").write_text("state")
            {ending}
    """).process
    assert job.communicate() and job.returncode == code
    assert railyard.version_names("box") == ["last"]


def test_a_checkpointer_over_mpi(railyard: Railyard, python: Python, tmp_path: Path) -> None:
    need(bool(find_spec("mpi4py") and shutil.which("mpirun")), "mpi4py")
    mpirun = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader",
              "--mca", "oob_tcp_if_include", "lo", "-n", "2")
    job = Python(python.command.under(*mpirun)).start("""
        from mpi4py import MPI
        rank = MPI.COMM_WORLD.rank
        with railyard.Checkpointer("box", cache=f"cache{rank}", group=MPI.COMM_WORLD,
                                   node=f"node{rank}", redundancy="xor") as job:
            with raises(KeyError if rank else OSError), job.checkpoint("spoilt"):
                {0: "fine"}[rank]
            with job.checkpoint("joint") as folder:
                (folder / f"rank{rank}").write_text(str(rank) * 100_000)
    """).process
    assert job.communicate(timeout=120) and job.returncode == Exit.OK
    assert railyard.version_names("box") == ["joint"]
    railyard("restore", "box", "out")
    assert [(tmp_path / f"out/rank{n}").read_text() for n in "01"] == [n * 100_000 for n in "01"]


@pytest.mark.usefixtures("python")
def test_pip_installs_it(railyard: Railyard, small: Path, tmp_path: Path) -> None:
    need(all(map(find_spec, ("pip", "fsspec"))), "pip and fsspec")
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--no-index",
                    "--disable-pip-version-check", "--target", tmp_path / "site",
                    f"--config-settings=build={Path(railyard.executable).parents[1]}",
                    Path(__file__).parents[2]], check=True)
    assert (tmp_path / "site/railyard/py.typed").exists()
    # The loader takes an empty entry of a search path for the working folder.
    (tmp_path / "libcurl.so.4").write_text("no library")
    installed = Python(Python.beside(railyard).command.with_env(PYTHONPATH=str(tmp_path / "site")))
    installed("""
        import fsspec
        assert "/site/railyard/lib/librailyard" in Path("/proc/self/maps").read_text()
        railyard.save("small", "box")
        with fsspec.open("railyard://box:/meta/config") as file:
            assert file.read() == b"{}"
    """)
    command = replace(installed.command, executable=str(tmp_path / "site/bin/railyard"))
    command("restore", "box", "out")
    assert (tmp_path / "out/meta/config").read_bytes() == b"{}"
    assert "on a" in command("run", "--launcher=local", "--hosts=a", "--", "sh", "-c",
                             "echo on $RAILYARD_HOSTS").text
