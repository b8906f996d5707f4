"""Names, locks and appends hold across nodes. Each mount plays a node."""

import errno
import fcntl
import os
import random
import signal
import struct
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest

from harness.command import PATIENCE_S, Exit, Railyard
from harness.gateway import Gateway
from harness.hosts import eventually
from harness.mounting import Mounter
from harness.places import Place

FLOCK = struct.Struct("hhqqi4x")


def lock_range(file, kind: int, start: int = 0, length: int = 0,
               call: int = fcntl.F_OFD_SETLK) -> tuple[int, int, int]:
    answer = FLOCK.unpack(fcntl.fcntl(file, call, FLOCK.pack(kind, os.SEEK_SET, start, length, 0)))
    return answer[0], answer[2], answer[3]


@contextmanager
def stopped(mount: Mounter, folder: Path) -> Iterator[None]:
    (daemon,) = mount.daemons(folder)
    os.kill(daemon, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(daemon, signal.SIGCONT)


def test_a_name_exists_everywhere_once_it_is_opened(mount: Mounter, store: Place) -> None:
    here, there = mount(store / "box"), mount(store / "box")
    assert not (there / "file").exists()
    with open(here / "file", "xb", buffering=0) as first:
        with pytest.raises(FileExistsError):
            open(there / "file", "xb")
        with open(there / "file", "r+b", buffering=0) as second:
            first.write(b"a")
            os.pwrite(second.fileno(), b"b", 1)
            for file in (first, second, first):
                os.fsync(file.fileno())
            assert os.pread(second.fileno(), 9, 0) == b"ab"
            assert os.fstat(first.fileno()).st_size == 2


def test_the_later_write_wins_and_not_the_later_close(mount: Mounter, store: Place) -> None:
    here, there = mount(store / "box"), mount(store / "box")
    for data in (b"new file", b"old file"):
        filler, writer = (os.open(node / "file", os.O_RDWR | os.O_CREAT) for node in (here, there))
        os.pwrite(filler, b"-" * 20, 0)
        os.pwrite(writer, data, 2)
        os.pwrite(filler, b"F", 6)
        os.pwrite(writer, b"end", 20)
        assert os.fstat(filler).st_size == 23
        expected = b"--" + data.replace(b"f", b"F") + b"-" * 10 + b"end"
        assert os.pread(filler, 99, 0) == expected
        os.close(writer)
        os.close(filler)
        assert (here / "file").read_bytes() == (there / "file").read_bytes() == expected


def test_a_read_right_after_a_write_finds_what_another_node_has_added(mount: Mounter) -> None:
    reader, writer = (os.open(mount("box") / "file", os.O_RDWR | os.O_CREAT) for _ in range(2))
    for turn in range(1, 30):
        os.pwrite(writer, b"added", turn * 5000)
        os.pwrite(reader, b"x", turn)
        assert os.pread(reader, 9, turn * 5000) == b"added"
    os.close(reader)
    os.close(writer)


def test_writes_and_truncations_of_three_nodes_keep_their_order(mount: Mounter, s3: Place) -> None:
    nodes = [mount(s3 / "box") for _ in range(3)]
    files = [os.open(node / "file", os.O_RDWR | os.O_CREAT) for node in nodes]
    chance, model = random.Random(18), bytearray()
    for step in range(60):
        file, offset = chance.choice(files), chance.randrange(20_000)
        model.extend(bytes(max(offset - len(model), 0)))
        if step % 10 == 9:
            os.ftruncate(file, offset)
            del model[offset:]
        else:
            data = chance.randbytes(chance.randint(1, 5000))
            os.pwrite(file, data, offset)
            model[offset:offset + len(data)] = data
    for file in files:
        os.close(file)
    assert (nodes[0] / "file").read_bytes() == model


def test_nodes_that_write_their_own_blocks_seldom_commit(mount: Mounter, s3: Place) -> None:
    nodes = [mount(s3 / "box") for _ in range(2)]
    files = [os.open(node / "file", os.O_WRONLY | os.O_CREAT) for node in nodes]
    for turn in range(1024):
        for number, file in enumerate(files):
            os.pwrite(file, bytes([number]) * 4096, (1024 * number + turn) * 4096)
    for file in files:
        os.close(file)
    assert len(s3.paths("box/.railyard/log")) < 100
    assert (nodes[0] / "file").read_bytes() == bytes(4 << 20) + b"\1" * (4 << 20)


@pytest.mark.parametrize("how", ["rename", "truncate", "O_TRUNC"])
def test_a_held_write_comes_before_what_another_node_does_by_name(mount: Mounter, how: str) -> None:
    here, there = mount("box"), mount("box")
    held, name = os.open(here / "file", os.O_WRONLY | os.O_CREAT), "file"
    os.write(held, b"earlier")
    if how == "rename":
        (there / "file").rename(there / (name := "moved"))
        with open(there / name, "r+b") as file:
            file.write(b"LATER")
    elif how == "truncate":
        os.truncate(there / name, 2)
    else:
        (there / name).write_text("new")
    os.close(held)
    assert (there / name).read_text() == {"rename": "LATERer", "truncate": "ea"}.get(how, "new")
    assert "no sign of life" not in mount.log()


def test_an_idle_writer_does_not_cost_another_a_commit_for_each_write(mount: Mounter,
                                                                      s3: Place) -> None:
    nodes = [mount(s3 / "box") for _ in range(2)]
    idle, busy = (os.open(node / "file", os.O_WRONLY | os.O_CREAT) for node in nodes)
    os.pwrite(busy, b"x", 1)
    os.pwrite(idle, b"h", 0)
    for number in random.Random(3).sample(range(1, 1000), 300):
        os.pwrite(busy, b"x", number * 10)
    assert len(s3.paths("box/.railyard/log")) < 100
    os.close(idle)
    os.close(busy)
    assert (nodes[0] / "file").read_bytes().count(b"x") == 301


def test_a_dead_writer_holds_a_file_up_only_for_its_timeout(mount: Mounter, s3: Place) -> None:
    dead, heir = mount(s3 / "box", "--lock-timeout=1s"), mount(s3 / "box")
    file = os.open(dead / "file", os.O_WRONLY | os.O_CREAT)
    os.write(file, b"lost")
    mount.kill(dead)
    with suppress(OSError):
        os.close(file)
    with open(heir / "file", "r+b") as reopened:
        reopened.write(b"new")
    assert (heir / "file").read_text() == "new"
    assert "no sign of life" in mount.log()


@pytest.mark.parametrize("nodes", [1, 2])
def test_locks_conflict(mount: Mounter, nodes: int) -> None:
    folders = [mount("box") for _ in range(nodes)]
    with open(folders[0] / "file", "w+b") as first, open(folders[-1] / "file", "r+b") as second:
        fcntl.flock(first, fcntl.LOCK_SH)
        with pytest.raises(BlockingIOError):
            fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(second, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.lockf(first, fcntl.LOCK_EX, 10, 5)
        assert lock_range(second, fcntl.F_RDLCK, call=fcntl.F_OFD_GETLK) == (fcntl.F_WRLCK, 5, 10)
        with pytest.raises(BlockingIOError):
            lock_range(second, fcntl.F_WRLCK, 14, 1)
        lock_range(second, fcntl.F_WRLCK, 15)

        # Any close releases a process's fcntl locks, and only the last one the others.
        os.close(os.dup(first.fileno()))
        lock_range(second, fcntl.F_WRLCK)
        with pytest.raises(BlockingIOError):
            fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
        second.close()
        fcntl.flock(first, fcntl.LOCK_EX)
        fcntl.lockf(first, fcntl.LOCK_EX)


@pytest.mark.parametrize("flags", [[], ["--write-back"]])
def test_a_lock_shows_what_its_last_holder_wrote(mount: Mounter, flags: list[str]) -> None:
    here, there = mount("box", *flags), mount("box", *flags)
    with open(here / "file", "w+b", buffering=0) as first:
        os.fsync(first.fileno())
        with open(there / "file", "r+b", buffering=0) as second:
            for turn, file in enumerate([first, second] * 3):
                fcntl.flock(file, fcntl.LOCK_EX)
                assert os.pread(file.fileno(), 99, 0) == bytes([turn]) * turn
                os.pwrite(file.fileno(), bytes([turn + 1]) * (turn + 1), 0)
                fcntl.flock(file, fcntl.LOCK_UN)


def test_a_read_only_mount_keeps_its_view_under_a_lock(mount: Mounter, s3: Place,
                                                       gateway: Gateway) -> None:
    writer = mount(s3 / "box")
    (writer / "file").write_text("1")
    reader = mount.via(gateway)(s3 / "box", "--read-only")
    with open(reader / "file", "rb", buffering=0) as file:
        for before, after in (("22", "333"), ("4444", "5")):
            (writer / "file").write_text(before)
            fcntl.flock(file, fcntl.LOCK_SH)
            (writer / "file").write_text(after)
            assert os.listdir(reader) == ["file"]
            assert os.pread(file.fileno(), 9, 0) == before.encode()
            fcntl.flock(file, fcntl.LOCK_UN)
    assert {request.method for request in gateway.requests()} <= {"GET", "HEAD"}


def test_waiters_hold_nothing_up_and_end_with_a_signal_or_the_mount(mount: Mounter) -> None:
    folder = mount("box")
    script = """if True:
        import fcntl, signal, sys, threading
        def wait():
            with open(sys.argv[1]) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
        for _ in range(int(sys.argv[2])):
            threading.Thread(target=wait).start()
        print(flush=True)
        """

    def waiters(threads: int) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen([sys.executable, "-c", script, folder / "file", str(threads)],
                                   stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        assert process.stdout and process.stdout.readline()
        return process
    with open(folder / "file", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with waiters(1) as killed:
            killed.kill()
        with waiters(140) as crowd:
            fcntl.flock(file, fcntl.LOCK_UN)
            assert crowd.wait(PATIENCE_S) == 0
        fcntl.flock(file, fcntl.LOCK_EX)
        with waiters(1):
            mount.kill(folder, signal.SIGTERM)
        with suppress(OSError):
            file.close()


def test_a_silent_holder_is_fenced(railyard: Railyard, mount: Mounter, store: Place) -> None:
    assert "0.1s to 1h" in railyard("mount", "box", "m", "--lock-timeout=0",
                                    code=Exit.INVALID).message
    old, new = mount(store / "box", "--lock-timeout=1s"), mount(store / "box")
    locked, beside = (os.open(old / name, os.O_RDWR | os.O_CREAT) for name in ("file", "beside"))
    fcntl.flock(locked, fcntl.LOCK_EX)
    for file in (locked, beside):
        os.write(file, b"stale")
    with stopped(mount, old), open(new / "file", "r+b", buffering=0) as taker:
        fcntl.flock(taker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        taker.write(b"new")

    with pytest.raises(OSError) as refusal:
        os.fsync(beside)
    assert refusal.value.errno == errno.ESTALE
    with open(old / "file", "ab") as reopened:
        reopened.write(b"er")
    for file in (locked, beside):
        with pytest.raises(OSError):
            os.write(file, b"more")
        with pytest.raises(OSError):
            os.close(file)
    for node in (old, new):
        assert [(node / name).read_text() for name in ("file", "beside")] == ["newer", ""]
    assert "no sign of life" in mount.log()
    assert "are lost" in railyard("unmount", old, code=Exit.CONFLICT).message
    railyard("unmount", old)


class History:
    """What threads on several nodes have been told, and what the container may hold after that."""

    def __init__(self) -> None:
        self.tokens = count()
        self.done: dict[str, list[str]] = {"lock": [], "append": [], "create": []}

    def lock(self, node: Path, choice: random.Random) -> str:
        """Adds a line that names its own place, which is right only if nobody else got between."""
        with open(node / "chain", "r+b", buffering=0) as file:
            lock_range(file, fcntl.F_WRLCK, call=fcntl.F_OFD_SETLKW)
            before = os.pread(file.fileno(), 1 << 20, 0)
            line = f"{len(before.splitlines())} {next(self.tokens)}"
            os.pwrite(file.fileno(), f"{line}\n".encode(), len(before))
            if choice.random() < 0.5:
                lock_range(file, fcntl.F_UNLCK)
        return line

    def append(self, node: Path, choice: random.Random) -> str:
        line = f"{next(self.tokens):08}" * choice.randint(1, 2000)
        with open(node / "log", "ab", buffering=0) as file:
            file.write(f"{line}\n".encode())
        return line

    def create(self, node: Path, choice: random.Random) -> str:
        name, token = f"name-{len(self.done['create'])}", next(self.tokens)
        with open(node / name, "x") as file:
            file.write(str(token))
        return f"{name} {token}"

    def act(self, node: Path, choice: random.Random) -> None:
        kind = choice.choice(list(self.done))
        try:
            self.done[kind].append(getattr(self, kind)(node, choice))
        except FileExistsError:
            self.done["create"].append("")
        except OSError as error:
            assert error.errno in (errno.ESTALE, errno.ENOTCONN, errno.ECONNABORTED), error

    def check(self, node: Path) -> None:
        chain, log = ((node / name).read_text().splitlines() for name in ("chain", "log"))
        assert [int(line.split()[0]) for line in chain] == list(range(len(chain)))
        assert set(self.done["lock"]) <= set(chain)
        assert all(line == line[:8] * (len(line) // 8) for line in log)
        assert set(self.done["append"]) <= set(log)
        assert max(Counter(line[:8] for line in log).values()) == 1
        for name, token in map(str.split, filter(None, self.done["create"])):
            assert (node / name).read_text() == token
        assert not list(node.glob("*~*"))


@pytest.mark.parametrize("in_s3", [False, True])
def test_random_locks_appends_and_creations_with_kills_and_pauses(mount: Mounter, s3: Place,
                                                                  in_s3: bool) -> None:
    def new_node() -> Path:
        return mount(s3 / "box" if in_s3 else "box", "--lock-timeout=1s")
    nodes, history, is_over = [new_node() for _ in range(3)], History(), threading.Event()
    for name in ("chain", "log"):
        (nodes[0] / name).touch()

    def work(worker: int) -> None:
        choice = random.Random(worker)
        while not is_over.is_set():
            history.act(nodes[worker % 3], choice)
            time.sleep(0.002)

    def await_progress() -> None:
        wanted = {kind: len(done) + 4 for kind, done in history.done.items()}
        eventually(lambda: any(worker.done() for worker in workers)
                   or all(len(history.done[kind]) >= wanted[kind] for kind in wanted))
    choice = random.Random(int(os.environ.get("RAILYARD_TEST_SEED", 1)))
    with ThreadPoolExecutor(6) as threads:
        workers = [threads.submit(work, worker) for worker in range(6)]
        try:
            for fault in choice.sample(["kill", "pause", "pause"] * 2, 6):
                await_progress()
                victim = choice.randrange(3)
                if fault == "pause":
                    with stopped(mount, nodes[victim]):
                        await_progress()
                else:
                    mount.kill(nodes[victim])
                    nodes[victim] = new_node()
        finally:
            is_over.set()
    assert [worker.exception() for worker in workers] == [None] * 6
    history.check(new_node())
