"""librailyard_il.so over a real mount. The tests' own process is one that does not use it."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pytest

from harness.command import HEALTH_NOTICE, PATIENCE_S, Railyard
from harness.mounting import Mounter
from harness.places import Place
from harness.trees import MIB, contents, make_tree, noise

HERE = Path(__file__).parent
REPORT = re.compile(r"railyard: \S+\[\d+\] intercepted \d+ reads of (\d+) bytes and \d+ writes of "
                    r"(\d+) bytes, and left \d+ calls to the mount\n")


class Run(NamedTuple):
    stdout: bytes
    read_bytes: int
    written_bytes: int


@dataclass(frozen=True)
class Preloaded:
    railyard: Railyard

    @property
    def library(self) -> Path:
        return Path(self.railyard.executable).parents[1] / "lib/librailyard_il.so"

    @property
    def environment(self) -> dict[str, str]:
        return {**self.railyard.environment, "LD_PRELOAD": str(self.library),
                "RAILYARD_IL_REPORT": "1"}

    def __call__(self, *words: str | Path) -> Run:
        done = subprocess.run(words, env=self.environment, capture_output=True, timeout=PATIENCE_S)
        said = HEALTH_NOTICE.sub("", done.stderr.decode())
        assert done.returncode == 0 and REPORT.sub("", said) == "", said
        counts = REPORT.findall(said)
        return Run(done.stdout, *(sum(int(each[column]) for each in counts) for column in (0, 1)))

    @contextmanager
    def python(self, code: str, *words: str | Path) -> Iterator["subprocess.Popen[bytes]"]:
        with subprocess.Popen([sys.executable, "-uc", f"import os, sys\n{code}", *words],
                              env=self.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                              stderr=subprocess.PIPE, bufsize=0) as process:
            try:
                yield process
            finally:
                process.kill()


@pytest.fixture
def preloaded(railyard: Railyard) -> Preloaded:
    return Preloaded(railyard)


def compiled(name: str, folder: Path) -> Path:
    subprocess.check_call(["cc", "-O1", "-D_FORTIFY_SOURCE=2", "-w", "-o", folder / name,
                           HERE / f"intercept/{name}.c"])
    return folder / name


@pytest.fixture(scope="module")
def mixer(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return compiled("mixer", tmp_path_factory.mktemp("mixer"))


def ask(process: "subprocess.Popen[bytes]", expression: str) -> str:
    process.stdin.write(f"{expression}\n".encode())
    return process.stdout.readline().decode().strip()


OBEY = """
fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
for line in sys.stdin:
    try:
        print(eval(line))
    except OSError:
        print("failed")
"""


def test_data_bypasses_the_mount(preloaded: Preloaded, mount: Mounter, store: Place,
                                 tmp_path: Path) -> None:
    data = noise(9 * MIB + 5)
    (tmp_path / "source").write_bytes(data)
    file = mount(store / "box") / "f"
    wrote = preloaded("dd", f"if={tmp_path}/source", f"of={file}", "bs=16k", "status=none")
    read = preloaded("dd", f"if={file}", "bs=16k", "status=none")
    assert read.stdout == data == (mount(store / "box") / "f").read_bytes()
    assert wrote.written_bytes > len(data) / 2 and read.read_bytes > len(data) / 2


def test_a_full_staging_disk_drops_no_write(preloaded: Preloaded, mount: Mounter, tiny_disk: Path,
                                            tmp_path: Path) -> None:
    subprocess.run(["mount", "-o", "remount,size=1m", tiny_disk], check=True)
    data = noise(2_000_000)
    (tmp_path / "source").write_bytes(data)
    file = mount(tmp_path / "box", "--staging", tiny_disk) / "f"
    wrote = preloaded("dd", f"if={tmp_path}/source", f"of={file}", "bs=100000", "status=none")
    assert wrote.written_bytes > 0 and (mount(tmp_path / "box") / "f").read_bytes() == data


@pytest.mark.parametrize("seed", ["1", "2", "3"])
def test_random_calls_match_a_plain_folder(preloaded: Preloaded, mount: Mounter, mixer: Path,
                                           seed: str, tmp_path: Path) -> None:
    expected = subprocess.check_output([mixer, tmp_path / "plain", seed, "400"])
    run = preloaded(mixer, mount(tmp_path / "box") / "f", seed, "400")
    assert run.stdout.splitlines() == expected.splitlines()
    assert run.read_bytes > MIB and run.written_bytes > MIB
    assert (mount(tmp_path / "box") / "f").read_bytes() == (tmp_path / "plain").read_bytes()


def test_random_operations_with_two_mounts_and_crashes(railyard: Railyard, mount: Mounter,
                                                       tmp_path: Path) -> None:
    preloaded = Preloaded(railyard.with_env(PYTHONPATH=f"{HERE}:{HERE.parents[1]}"))
    trial = [sys.executable, HERE / "intercept/random_calls.py", make_tree(tmp_path / "model", {})]
    run = preloaded(*trial, "turns", mount("box"), mount("box"))
    assert run.read_bytes > MIB and run.written_bytes > MIB

    for seed in "12":
        folder = mount("box", "--lock-timeout=1s")
        with subprocess.Popen([*trial, seed, folder], env=preloaded.environment,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"spoilt\n"
            mount.kill(folder)
            process.kill()
    assert contents(mount("box")) == contents(tmp_path / "model")


def test_streams_in_memory_and_mapped_ones_are_left_alone(preloaded: Preloaded, mount: Mounter,
                                                          tmp_path: Path) -> None:
    file = make_tree(mount("box"), {"f": noise(MIB)}) / "f"
    is_whole = preloaded(compiled("odd_streams", tmp_path), file).stdout == noise(MIB)
    assert is_whole and file.read_bytes() == noise(MIB)


@pytest.mark.parametrize("count", ["seq 500000", "seq -f %07g 300000"], ids=["fwrite", "printf"])
def test_stdio_is_served(preloaded: Preloaded, mount: Mounter, count: str, tmp_path: Path) -> None:
    file = mount(tmp_path / "box") / "f"
    wrote = preloaded("sh", "-c", f'exec {count} > "$0"', file)
    assert file.read_bytes() == subprocess.check_output(count.split())
    read = preloaded("md5sum", file)
    assert read.stdout == subprocess.check_output(["md5sum", file])
    assert wrote.written_bytes > MIB and read.read_bytes > MIB


def test_other_files_are_left_alone_and_nothing_more_is_loaded(preloaded: Preloaded) -> None:
    run = preloaded("cat", "/proc/self/maps")
    plain = subprocess.check_output(["cat", "/proc/self/maps"], env=preloaded.railyard.environment)
    libraries = [set(re.findall(rb"/(lib[^/]*\.so)", maps)) for maps in (run.stdout, plain)]
    assert libraries[0] - libraries[1] == {b"librailyard_il.so"}
    assert run[1:] == (0, 0)


def test_processes_that_share_an_offset_lose_nothing(preloaded: Preloaded, mount: Mounter,
                                                     tmp_path: Path) -> None:
    file = mount(tmp_path / "box") / "f"
    preloaded("sh", "-c", '{ for letter in a b c; do tr "\\0" $letter < /dev/zero 2>&- | '
              'dd bs=5000 count=300 iflag=fullblock status=none & done; wait; } > "$0"', file)
    data = file.read_bytes()
    assert sorted(data[at:at + 5000] for at in range(0, len(data), 5000)) == [
        letter * 5000 for letter in (b"a", b"b", b"c") for _ in range(300)]


@pytest.mark.parametrize("size", [100_000, 9 * MIB])
def test_a_writer_that_is_killed_in_mid_call_leaves_no_hole(preloaded: Preloaded, mount: Mounter,
                                                            size: int, tmp_path: Path) -> None:
    file = mount(tmp_path / "box") / "f"
    # The library writes into the staging file, and to the mount, with pwrite.
    killing = ["strace", "-qq", "-o/dev/null", "-e", "inject=pwrite64:signal=SIGKILL:when=2"]
    code = f"import os\nfor _ in range(3): os.write(1, b'x' * {size})"
    with file.open("wb", buffering=0) as shared:
        subprocess.run([*killing, "env", f"LD_PRELOAD={preloaded.library}", sys.executable, "-c",
                        code], stdout=shared, timeout=PATIENCE_S)
        shared.write(b"end")
    assert file.read_bytes().lstrip(b"x") == b"end" and file.stat().st_size > size


def test_a_reader_sees_other_processes_and_nodes(preloaded: Preloaded, mount: Mounter,
                                                 tmp_path: Path) -> None:
    file, elsewhere = (mount(tmp_path / "box") / "f" for _ in range(2))
    file.write_bytes(b"a" * MIB)
    with preloaded.python(OBEY, file) as reader:
        letters = f"bytes(sorted(set(os.pread(fd, {MIB}, 0)))).decode()"
        assert ask(reader, letters) == "a"
        for path, letter in ((file, "b"), (elsewhere, "c")):
            with path.open("r+b") as writer:
                writer.write(letter.encode() * MIB)
            if path == elsewhere:
                file.open("rb").close()
            assert ask(reader, letters) == letter
        os.truncate(file, 0)
        assert ask(reader, letters) == ""


def test_without_credentials_the_mount_reads(preloaded: Preloaded, mount: Mounter,
                                             s3: Place) -> None:
    file = mount(s3 / "box") / "f"
    file.write_bytes(noise(MIB))
    stranger = Preloaded(preloaded.railyard.with_env(AWS_SECRET_ACCESS_KEY="wrong"))
    assert stranger("dd", f"if={file}", "bs=64k", "status=none") == (noise(MIB), 0, 0)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_writer_that_dies_or_stops_holds_nobody_up(preloaded: Preloaded, mount: Mounter,
                                                     number: int, tmp_path: Path) -> None:
    folder = mount(tmp_path / "box")
    code = ("fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)\n"
            "for block in range(250):\n"
            "    os.write(fd, bytes([block]) * 100_000)\n"
            "    print(block)\n"
            "input()")
    for blocks in (2, 30, 45, 90):
        file = folder / str(blocks)
        with preloaded.python(code, file) as writer:
            for _ in range(blocks):
                assert writer.stdout.readline()
            time.sleep(blocks / 1e6)
            writer.send_signal(number)
            data = file.read_bytes()
            whole = b"".join(bytes([block]) * 100_000 for block in range(250))
            assert len(data) >= blocks * 100_000 and whole.startswith(data)
            if number == signal.SIGSTOP:
                writer.send_signal(signal.SIGCONT)
                writer.communicate(b"\n", PATIENCE_S)
                assert file.read_bytes() == whole


def test_a_killed_mount_gives_errors_and_keeps_its_last_commit(
        preloaded: Preloaded, mount: Mounter, tmp_path: Path) -> None:
    folder = mount(tmp_path / "box")
    with preloaded.python(OBEY, folder / "f") as writer:
        assert ask(writer, "os.write(fd, b'kept'), os.fsync(fd)") == "(4, None)"
        assert ask(writer, f"os.write(fd, bytes({MIB}))") == str(MIB)
        mount.kill(folder)
        assert ask(writer, "os.write(fd, b'more')") == "failed"
    assert (mount(tmp_path / "box") / "f").read_bytes() == b"kept"
