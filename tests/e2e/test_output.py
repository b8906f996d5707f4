"""What the command prints, to terminals, pipes and full disks."""

import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import termios
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pytest

from harness import faults
from harness.command import Exit, Railyard, Word
from harness.gateway import Gateway
from harness.messages import is_download, is_upload
from harness.places import Prefix
from harness.trees import NOT_UTF8, make_tree, totals

ERASE = "\x1b[K"


def on_terminal(railyard: Railyard, columns: int, *words: Word,
                watch: Callable[[str], object] = str) -> str:
    """Runs the command with a terminal as its standard error, and returns what that got.

    `watch` sees all that has come so far, each time that more comes.
    """
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (24, columns))
    job = railyard.start(*words, stderr=slave)
    os.close(slave)
    received = b""
    with open(master, "rb", buffering=0) as terminal, suppress(OSError):  # EIO marks the end.
        while chunk := terminal.read(4096):
            received += chunk
            watch(received.decode(errors="replace"))
    assert ERASE not in job.finish().text
    return received.decode()


def final_screen(received: str) -> list[str]:
    lines = []
    for text in received.split("\r\n"):
        line = ""
        for stroke in text.split("\r"):
            drawn = stroke.replace(ERASE, "")
            line = drawn if ERASE in stroke else drawn + line[len(drawn):]
        lines.append(line)
    return lines


def unread_bytes(pipe: int) -> int:
    return int(struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0])


def test_without_a_terminal_there_is_one_summary_line(railyard: Railyard, small: Path) -> None:
    result = railyard("save", small, "box", "--name", "step-1")
    assert re.fullmatch(r"saved step-1: 2 files, 293\.0 KiB in [\d.]+ s \(.*/s\)\n", result.text)
    assert result.stderr == ""


def test_quiet_drops_the_summary_and_notices(railyard: Railyard, small: Path) -> None:
    os.mkfifo(small / "pipe")
    assert "pipe" in railyard("cp", "-r", small, "loud").stderr
    for result in (railyard("cp", "-r", small, "by-flag", "--quiet"),
                   railyard.with_env(RAILYARD_QUIET="true")("cp", "-r", small, "by-variable")):
        assert (result.stdout, result.stderr) == (b"", "")
    assert railyard.json("cp", "-r", small, "json", "--quiet")["files"] == 2


def test_json_of_a_transfer(railyard: Railyard, s3: Prefix, medium: Path) -> None:
    files, size = totals(medium)
    report = railyard.without_hedging().json("save", medium, s3 / "box", "--name", "v1")
    assert report.pop("seconds") > 0
    (rail,), (endpoint,) = report.pop("rails"), report.pop("endpoints")
    assert endpoint["name"] == s3.server.url
    assert size <= rail["bytes"] == endpoint["bytes"] < 2 * size
    assert report == {"version": "v1", "files": files, "bytes": size, "moved_bytes": size,
                      "skipped_bytes": 0}


def test_names_are_exact_in_json_and_harmless_in_text(railyard: Railyard, out: Path) -> None:
    names = ["\x1b[2Jclear", "new\nline", 'q"\\xe9', "\u009b日本語🚂"]
    make_tree(out, {name: b"" for name in [*names, NOT_UTF8]})
    entries = {entry["path"]: entry for entry in railyard.json("ls", out)}
    assert entries.pop("caf\\xe9")["path_hex"] == "636166e9"
    assert sorted(entries) == sorted(names)

    lines = railyard("ls", out).text.split("\n")
    assert len(lines) == 6 and all(line.isprintable() for line in lines)
    assert "\\x1b[2Jgone" in railyard.fails(Exit.NOT_FOUND, "cat", "\x1b[2Jgone")


@pytest.mark.parametrize("columns", [20, 50, 120])
def test_the_progress_bar_fits_and_leaves_no_trace(
        railyard: Railyard, s3: Prefix, gateway: Gateway, large: Path, columns: int) -> None:
    midway = (r"\[#+ +\] +\d\d?% of 40\.0 MiB  [\d.]+ \w+/s  [\d:]+ left  \w+ 100%"
              if columns == 120 else r"\b[1-9]\d?%")

    screens = [""]
    gateway.hold(is_upload, until=lambda: re.search(midway, screens[-1]), after=3)
    received = on_terminal(railyard.via(gateway).without_hedging(), columns, "save", large,
                           s3 / "box", watch=screens.append)
    frames = received.replace(ERASE, "").split("\r")
    assert max(map(len, frames)) < columns
    percentages = [int(found[1]) for frame in frames if (found := re.search(r"(\d+)%", frame))]
    assert percentages == sorted(percentages)
    assert re.search(midway, received), frames
    assert final_screen(received) == [""]


def test_notices_stand_on_lines_of_their_own_above_the_bar(
        railyard: Railyard, s3: Prefix, gateways: list[Gateway], large: Path) -> None:
    good, bad = gateways[:2]
    railyard("save", large, s3 / "box")
    screens = [""]
    # Unlike an upload, a download needs no gateway to be vetted in time.
    good.hold(is_download, until=lambda: "%" in screens[-1].partition("railyard: ")[2])
    bad.inject(faults.drop, when=is_download)
    *notices, last = final_screen(on_terminal(railyard.via(good, bad).without_timeout(), 80,
                                              "restore", s3 / "box", "out", watch=screens.append))
    assert notices and last == ""
    assert all(line.startswith("railyard: ") and " left" not in line for line in notices)


def test_no_bar_when_quiet_or_on_a_dumb_terminal(railyard: Railyard, medium: Path) -> None:
    assert on_terminal(railyard, 80, "cp", "-r", medium, "a", "--quiet") == ""
    assert on_terminal(railyard.with_env(TERM="dumb"), 80, "cp", "-r", medium, "b") == ""


@pytest.mark.parametrize("words", ["cat medium/weights", "ls medium", "--help",
                                   "save medium box --json"])
def test_a_full_standard_output_is_a_failure(railyard: Railyard, medium: Path, words: str) -> None:
    with open("/dev/full", "wb") as full:
        result = railyard.start(*words.split(), stdout=full.fileno()).finish(Exit.NO_SPACE)
    assert "standard output" in result.message


def test_a_closed_pipe_ends_it_quietly(railyard: Railyard, large: Path) -> None:
    reader, writer = os.pipe()
    job = railyard.start("cat", large / "weights", stdout=writer)
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read(10) == (large / "weights").read_bytes()[:10]
    assert job.finish(Exit.CLOSED_PIPE).stderr == ""


def test_a_non_blocking_pipe_gets_every_byte(railyard: Railyard, medium: Path) -> None:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    job = railyard.start("cat", medium / "weights", stdout=writer)
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read() == (medium / "weights").read_bytes()
    job.finish()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_while_it_waits_for_a_pipe(
        railyard: Railyard, large: Path, stop: signal.Signals) -> None:
    reader, writer = os.pipe()
    with open(reader, "rb"), open(writer, "wb"):
        job = railyard.start("cat", large / "weights", stdout=writer)
        job.wait_until(lambda: unread_bytes(reader) == fcntl.fcntl(reader, fcntl.F_GETPIPE_SZ))
        job.process.send_signal(stop)
        assert "stopped" in job.finish(128 + stop).message


def test_a_signal_stops_a_cat_that_never_waits(railyard: Railyard, tmp_path: Path) -> None:
    with open(tmp_path / "endless", "wb") as endless:
        endless.truncate(1 << 42)
    job = railyard.start("cat", "endless", stdout=subprocess.DEVNULL)
    job.wait_until(lambda: "endless" in subprocess.getoutput(f"ls -l /proc/{job.process.pid}/fd"))
    job.process.send_signal(signal.SIGINT)
    assert "stopped" in job.finish(Exit.INTERRUPTED).message


def test_the_limit_of_open_files_is_raised(railyard: Railyard, large: Path) -> None:
    job = railyard.under("prlimit", "--nofile=20:900").start("cat", large / "weights")
    limits = Path(f"/proc/{job.process.pid}/limits")
    job.wait_until(lambda: re.search(r"open files +900 +900", limits.read_text()))
    assert len(job.finish().stdout) == totals(large)[1]
