"""What programs can do in a mount, alone and from several nodes. Each mount plays a node."""

import errno
import mmap
import os
import shutil
import stat
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from harness import faults
from harness.command import PATIENCE_S, Railyard, Word
from harness.file_model import Posix, Trial
from harness.gateway import Gateway
from harness.hosts import eventually, program
from harness.messages import is_log_write
from harness.mounting import Mounter
from harness.places import Place
from harness.trees import MIB, contents, make_awkward_tree, make_tree, noise, snapshot


@pytest.fixture
def here(mount: Mounter) -> Path:
    return mount("box")


@pytest.fixture
def there(mount: Mounter) -> Path:
    return mount("box")


def run(name: str, *words: Word, folder: Path) -> str:
    return subprocess.check_output([program(name), *words], cwd=folder, text=True,
                                   env={"PATH": os.environ["PATH"]}, timeout=PATIENCE_S)


def test_random_operations_and_crashes(railyard: Railyard, mount: Mounter, store: Place) -> None:
    model, folder = make_tree(mount.home / "model", {}), mount.home / "folder"
    for seed, flags in enumerate([[], ["--write-back"], []]):
        mount(store / "box", "--staging-size=4M", "--lock-timeout=1s", *flags, at=folder)
        trial = Trial(model, Posix(folder), f"{seed} {type(store).__name__}")
        trial.compare()
        trial.run(150)
        top = os.open(folder, os.O_RDONLY)
        os.fsync(top)
        files = trial.spoil_without_closing()
        mount.kill(folder)
        for file in (top, *files):
            with suppress(OSError):
                os.close(file)
    railyard("restore", store / "box", "restored")
    assert contents(mount.home / "restored") == contents(model)


def test_random_operations_from_two_nodes(mount: Mounter, store: Place) -> None:
    nodes = [Posix(mount(store / "box")) for _ in range(2)]
    Trial(make_tree(mount.home / "model", {}), None, type(store).__name__).run_in_turns(nodes, 80)


def test_a_kill_amid_commits_leaves_whole_files(mount: Mounter, store: Place) -> None:
    folder = mount(store / "box")
    closed = dict.fromkeys("abcd", -1)

    def rewrite(name: str) -> None:
        with suppress(OSError):
            while True:
                (folder / name).write_bytes(noise(300_000, (name, closed[name] + 1)))
                closed[name] += 1
    with ThreadPoolExecutor(len(closed)) as writers:
        try:
            writers.map(rewrite, closed)
            eventually(lambda: min(closed.values()) >= 2)
        finally:
            mount.kill(folder)
    again = mount(store / "box")
    for name, last in closed.items():
        allowed = [noise(300_000, (name, last + more)) for more in (0, 1)]
        assert allowed.count((again / name).read_bytes()) == 1


def test_the_next_open_sees_another_nodes_close(here: Path, there: Path) -> None:
    assert not (there / "file").exists()
    (here / "file").write_text("first")
    assert (there / "file").read_text() == "first"
    (here / "file").write_text("FIRST")
    assert (there / "file").read_text() == "FIRST"

    for folder, text in ((here, " here"), (there, " there"), (here, " again")):
        with open(folder / "file", "a") as file:
            file.write(text)
    grown = os.open(there / "file", os.O_RDONLY)
    with mmap.mmap(grown, 0, prot=mmap.PROT_READ) as mapped:
        assert mapped[:] == b"FIRST here there again"

    (here / "new").write_text("replaced")
    (here / "new").replace(here / "file")
    assert (there / "file").read_text() == "replaced"
    os.close(grown)
    (here / "file").unlink()
    with pytest.raises(FileNotFoundError):
        (there / "file").read_text()


def test_cached_pages_never_hide_bytes_that_were_written_earlier_and_committed_later(
        mount: Mounter) -> None:
    here, there = mount("box"), mount("box", "--write-back")
    (here / "file").write_text("----")
    with open(there / "file", "r+b", buffering=0) as early:
        early.write(b"e")
        with open(here / "file", "r+b", buffering=0) as late:
            os.pwrite(late.fileno(), b"l", 3)
            assert (here / "file").read_text() == "---l"
            os.fsync(early.fileno())
    assert (here / "file").read_text() == "e--l"


def test_cached_pages_do_not_outlive_a_rollback(railyard: Railyard, here: Path) -> None:
    (here / "file").write_text("good")
    railyard("snapshot", "box", "--name", "before")
    assert (here / "file").read_text() == "good"
    with open(here / "file", "r+") as file:
        file.write("evil")
    railyard("rollback", "box", "--name", "before")
    assert (here / "file").read_text() == "good"


def test_an_open_reader_follows_a_file_that_grows_elsewhere(here: Path, there: Path) -> None:
    (here / "log").write_text("first ")
    with open(there / "log", "rb", buffering=0) as reader:
        assert reader.read() == b"first "
        with open(here / "log", "a") as writer:
            writer.write("second")
        eventually(lambda: os.pread(reader.fileno(), 100, 0) == b"first second")


def test_with_write_back_an_exclusive_creation_replaces_no_other_nodes_file(
        mount: Mounter, s3: Place, gateway: Gateway) -> None:
    here, there = mount.via(gateway)(s3 / "box", "--write-back"), mount(s3 / "box")
    gateway.hold(is_log_write, until=(there / "lock").exists)
    late = open(here / "lock", "xb", buffering=0)
    late.write(b"late")
    with open(there / "lock", "xb") as first:
        first.write(b"first")
    with pytest.raises(FileExistsError):
        os.fsync(late.fileno())
    with suppress(FileExistsError):
        late.close()
    assert [(file.name[:5], file.read_text()) for file in sorted(there.iterdir())] == [
        ("lock", "first"), ("lock~", "late")]
    assert (here / "lock").read_text() == "first"


def test_the_next_open_follows_a_link_as_it_is_now(here: Path, there: Path) -> None:
    make_tree(here, {"1/state": b"1", "2/state": b"2"})
    for step in "121":
        (here / "new").symlink_to(step)
        (here / "new").replace(here / "latest")
        assert (there / "latest/state").read_text() == step


def test_a_file_that_is_replaced_all_the_time_always_opens(here: Path, there: Path) -> None:
    (here / "file").write_text("0")
    done = threading.Event()

    def read(folder: Path) -> None:
        while not done.is_set():
            os.close(os.open(folder / "file", os.O_RDONLY))
    with ThreadPoolExecutor() as threads:
        readers = [threads.submit(read, folder) for folder in (here, there, there)]
        try:
            for index in range(60):
                (here / "new").write_text(str(index))
                (here / "new").replace(here / "file")
        finally:
            done.set()
    assert [reader.exception() for reader in readers] == [None] * 3


@pytest.mark.parametrize("grain", [1, 1000, MIB])
def test_nodes_that_share_a_file_all_keep_their_bytes(mount: Mounter, s3: Place,
                                                      grain: int) -> None:
    nodes = [mount(s3 / "box") for _ in range(3)]
    data = noise(grain * (6 if grain == MIB else 60))
    all_open = threading.Barrier(len(nodes), timeout=PATIENCE_S)

    def write(rank: int) -> None:
        with open(os.open(nodes[rank] / "shared", os.O_RDWR | os.O_CREAT), "wb") as file:
            all_open.wait()
            for offset in range(rank * grain, len(data), len(nodes) * grain):
                os.pwrite(file.fileno(), data[offset:offset + grain], offset)
        (nodes[rank] / f"own-{rank}").write_text(str(rank))
    with ThreadPoolExecutor(len(nodes)) as threads:
        list(threads.map(write, range(len(nodes))))
    for node in nodes:
        assert (node / "shared").read_bytes() == data
        assert [(node / f"own-{rank}").read_text() for rank in range(3)] == ["0", "1", "2"]


def test_closes_that_come_together_share_commits(mount: Mounter, s3: Place,
                                                 gateway: Gateway) -> None:
    folder = mount.via(gateway)(s3 / "box")
    files = [open(folder / f"{index}", "wb", buffering=0) for index in range(24)]
    for file in files:
        file.write(b"data")
    gateway.reset()
    gateway.inject(faults.delay(0.5), when=is_log_write)
    with ThreadPoolExecutor(len(files)) as threads:
        list(threads.map(lambda file: file.close(), files))
    assert 0 < gateway.pieces(is_log_write) <= len(files) / 2
    assert [path.read_text() for path in mount(s3 / "box").iterdir()] == ["data"] * len(files)


def test_write_back_commits_by_itself_and_at_fsync(mount: Mounter, there: Path) -> None:
    folder = mount("box", "--write-back")
    with open(folder / "synced", "wb", buffering=0) as file:
        file.write(b"now")
        os.fsync(file.fileno())
        assert (there / "synced").read_text() == "now"
    (folder / "closed").write_text("soon")
    eventually(lambda: (there / "closed").exists() and (there / "closed").read_text() == "soon")


def test_an_open_file_outlives_its_name(here: Path, there: Path) -> None:
    make_tree(here, {"unlinked": b"old", "replaced": b"old", "new": b"new", "d/moved": b"old"})
    with ExitStack() as stack:
        files = [stack.enter_context(open(here / name, "r+b", buffering=0))
                 for name in ("unlinked", "replaced", "d/moved")]
        (here / "unlinked").unlink()
        (here / "new").replace(here / "replaced")
        (here / "d").rename(here / "e")
        for file in files:
            os.pwrite(file.fileno(), b"er", 3)
            os.fchmod(file.fileno(), 0o600)
            assert Path(f"/proc/self/fd/{file.fileno()}").read_text() == "older"
        assert [os.fstat(file.fileno()).st_nlink for file in files] == [0, 0, 1]
    assert sorted(contents(there)) == ["e", "e/moved", "replaced"]
    assert [(there / name).read_text() for name in ("replaced", "e/moved")] == ["new", "older"]


def test_a_shared_mapping_is_committed(here: Path, there: Path) -> None:
    with open(here / "file", "w+b") as file:
        os.posix_fallocate(file.fileno(), 0, MIB)
        mapped = mmap.mmap(file.fileno(), MIB)
    with mapped:
        mapped[5000:5006] = b"synced"
        mapped.flush()
        assert (there / "file").read_bytes() == (bytes(5000) + b"synced").ljust(MIB, b"\0")
        mapped[-4:] = b"last"
    eventually(lambda: (there / "file").read_bytes().endswith(b"last"))


def test_hard_links(railyard: Railyard, here: Path, there: Path) -> None:
    make_tree(here, {"in/a": b"old"})
    (here / "b").hardlink_to(here / "in/a")
    with open(here / "in/a", "rb", buffering=0) as reader, open(here / "b", "r+b", 0) as writer:
        assert reader.read() == b"old" and os.fstat(reader.fileno()).st_nlink == 2
        writer.write(b"newer")
        assert os.pread(reader.fileno(), 9, 0) == b"newer"
    (here / "in").rename(here / "out")
    assert (there / "out/a").samefile(there / "b") and (there / "out/a").read_text() == "newer"
    railyard("restore", "--archive", "box", "restored")
    assert (here.parent / "restored/b").samefile(here.parent / "restored/out/a")
    with open(here / "b", "ab", buffering=0) as writer:
        (here / "b").unlink()
        writer.write(b" still")
        assert os.fstat(writer.fileno()).st_nlink == 1
    assert (there / "out/a").read_text() == "newer still"


def test_a_change_through_one_link_spares_what_has_replaced_another(here: Path,
                                                                    there: Path) -> None:
    make_tree(here, {"a": b"linked", "new": b"new"})
    (here / "b").hardlink_to(here / "a")
    (there / "new").replace(there / "b")
    os.truncate(here / "a", 0)
    assert [(there / name).read_text() for name in "ab"] == ["", "new"]


def test_a_reader_sees_its_own_nodes_appends(here: Path) -> None:
    with open(here / "log", "ab", buffering=0) as writer, open(here / "log", "rb", 0) as reader:
        for line in (b"first", b"second"):
            writer.write(line)
            assert reader.read() == line


def test_special_files_times_of_access_and_link_counts(railyard: Railyard, mount: Mounter,
                                                       here: Path) -> None:
    make_tree(here, {"d/one/file": b"", "d/two/file": b"", "d/file": b""})
    os.mkfifo(here / "fifo")
    os.mknod(here / "socket", stat.S_IFSOCK | 0o600)
    with open(here / "fifo", "r+b", buffering=0) as fifo:
        assert fifo.write(b"x") and fifo.read(1) == b"x"
    os.utime(here / "d/file", ns=(1, 2))
    assert (here / "d").stat().st_nlink == 4
    (here / "d/two").rename(here / "two")
    assert (here / "d").stat().st_nlink == 3

    there = mount("box")
    assert (there / "fifo").is_fifo() and (there / "socket").is_socket()
    assert ((there / "d/file").stat().st_atime_ns, there.stat().st_nlink) == (1, 4)
    assert "left out 2 FIFOs" in railyard("restore", "box", "restored").stderr
    assert sorted(os.listdir(mount.home / "restored")) == ["d", "two"]


def test_extended_attributes(here: Path, mount: Mounter) -> None:
    file = make_tree(here, {"file": b""}) / "file"
    os.setxattr(file, "user.kept", b"a\0b")
    os.setxattr(file, "user.gone", b"")
    os.removexattr(file, "user.gone")
    for code, name, flags in [(errno.EEXIST, "user.kept", os.XATTR_CREATE),
                              (errno.ENODATA, "user.gone", os.XATTR_REPLACE),
                              (errno.EOPNOTSUPP, "other.kind", 0)]:
        with pytest.raises(OSError) as refusal:
            os.setxattr(file, name, b"x", flags)
        assert refusal.value.errno == code
    file = mount("box") / "file"
    assert os.listxattr(file) == ["user.kept"] and os.getxattr(file, "user.kept") == b"a\0b"


def test_a_large_folder_is_listed_and_removed(mount: Mounter) -> None:
    names = [f"{index:04}" for index in range(2100)]
    folder = make_tree(mount("box", "--write-back") / "many", dict.fromkeys(names, b""))
    assert sorted(os.listdir(folder)) == names
    with os.scandir(folder) as entries:
        for entry in entries:
            os.unlink(entry)
    folder.rmdir()


def test_tar_and_rsync(railyard: Railyard, mount: Mounter, there: Path) -> None:
    source = make_awkward_tree(mount.home / "source")
    run("tar", "--format=posix", "-cf", "../source.tar", ".", folder=source)
    folder = mount("box", "--write-back")
    run("tar", "-xpf", mount.home / "source.tar", folder=make_tree(folder / "tar", {}))
    run("rsync", "-a", f"{source}/", "rsync", folder=folder)
    railyard("unmount", folder)
    assert snapshot(there / "tar") == snapshot(source)
    assert contents(there / "rsync") == contents(source)
    assert run("rsync", "-aic", f"{source}/", "rsync", folder=there) == ""


def test_git(here: Path, there: Path, small: Path) -> None:
    def git(*words: str, folder: Path = here / "repo") -> str:
        return run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *words,
                   folder=folder)
    shutil.copytree(small, here / "repo")
    git("init", "--quiet", "--template=")
    for text in "12":
        (here / "repo/meta/config").write_text(text)
        git("add", ".")
        git("commit", "--quiet", "-m", text)
    git("gc", "--quiet")
    git("fsck", "--strict", folder=there / "repo")
    assert git("status", "--short", folder=there / "repo") == ""
    assert git("show", "HEAD~:meta/config", folder=there / "repo") == "1"


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite(here: Path, there: Path, journal: str) -> None:
    # SQLite's write-ahead log needs memory that all its users share.
    nodes = [here, here, here if journal == "wal" else there]
    run("sqlite3", "db", f"pragma journal_mode={journal}; create table t(v)", folder=here)
    insert = "insert into t select randomblob(900) from generate_series(1, 100);"
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda node: run("sqlite3", "db", f".timeout {PATIENCE_S}000", insert * 3,
                                          folder=node), nodes))
    assert run("sqlite3", "db", "pragma integrity_check; select count(*) from t",
               folder=there).split() == ["ok", "900"]


def test_fio_verifies(mount: Mounter, store: Place) -> None:
    job = ["--size=4m", "--rw=randwrite", "--verify=crc32c", "--verify_state_save=0",
           "--name=mixed", "--bsrange=512-128k", "--name=mapped", "--ioengine=mmap", "--bs=16k",
           "--name=direct", "--direct=1", "--bs=64k"]
    assert run("fio", *job, folder=mount(store / "box")).count("err= 0") == 3
    assert run("fio", "--verify_only", *job, folder=mount(store / "box")).count("err= 0") == 3
