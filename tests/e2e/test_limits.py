"""What passes docs/reference/limits.md is refused with one message, within the memory budget."""

import json
import os
import struct
from pathlib import Path

import pytest

from harness.checksums import crc32c
from harness.command import Exit, Railyard, Word
from harness.gateway import Gateway
from harness.messages import Reply, is_listing
from harness.places import Prefix
from lab.job import Job

MIB = 1 << 20
BUDGET_BYTES = 128 * MIB


@pytest.fixture
def refused(railyard: Railyard, tmp_path: Path):
    """Gives the message. Time on the processor, unlike that on the clock, is the command's own."""
    def run(code: Exit, *words: Word, **variables: str) -> str:
        peak = tmp_path / "peak"
        message = railyard.with_env(**variables).under(
            "prlimit", "--cpu=20", f"--data={32 * BUDGET_BYTES}",
            "time", "--quiet", "--format=%M", "--output", peak).fails(code, *words)
        assert int(peak.read_text()) * 1024 < BUDGET_BYTES
        return message
    return run


def number(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7f | 0x80]) + number(value >> 7)


def frame(start: bytes, zeros: int) -> bytes:
    """Of some bytes and then so many zeros, which take four bytes for each 128 KiB."""
    def block(kind: int, size: int, last: bool = False) -> bytes:
        return (size << 3 | kind << 1 | last).to_bytes(3, "little")
    runs, rest = divmod(zeros, 1 << 17)
    packed = (b"RAILYARD\x01\x28\xb5\x2f\xfd\xe0" + struct.pack("<Q", len(start) + zeros)
              + block(0, len(start)) + start + (block(1, 1 << 17) + b"\0") * runs
              + block(1, rest, last=True) + b"\0")
    return packed + struct.pack(">I", crc32c(packed))


@pytest.fixture
def box(railyard: Railyard, sharded: Path, tmp_path: Path) -> Path:
    railyard("save", sharded, tmp_path / "box")
    return tmp_path / "box/.railyard"


@pytest.mark.parametrize("rows, zeros", [
    (30_000_000, 60_000_000), (4_000_000, 8_000_000), (1, 9 * MIB), (1, 65 * MIB)])
def test_a_small_shard_that_unpacks_to_much(refused, box: Path, rows: int, zeros: int) -> None:
    (shard,) = box.glob("data/*/tree-*")
    shard.write_bytes(frame(b"\0" + number(rows), zeros))
    message = refused(Exit.DAMAGED, "restore", "box", "out")
    assert shard.name in message and "limit" in message


@pytest.mark.parametrize("pattern", ["data/*/tree-*", "log/*3/record"])
def test_bookkeeping_of_a_terabyte(refused, box: Path, pattern: str) -> None:
    (file,) = box.glob(pattern)
    os.truncate(file, 1 << 40)
    assert "too large" in refused(Exit.DAMAGED, "restore", "box", "out")


@pytest.mark.parametrize("in_header", [True, False])
def test_a_record_of_nothing_but_brackets(refused, box: Path, in_header: bool) -> None:
    (record,) = box.glob("log/*3/record")
    brackets = b"[" * (3 * MIB)
    header = json.dumps({"format": 1, "crc32c": 0 if in_header else crc32c(brackets)}).encode()
    record.write_bytes(brackets if in_header else header + b"\n" + brackets)
    assert str(record) in refused(Exit.DAMAGED, "versions", "box")


@pytest.mark.parametrize("status, filler, count", [
    (200, b" ", 65 * MIB), (403, b" ", 2 * MIB), (200, b"<a/>", 3 * MIB)])
def test_a_reply_that_is_too_large(refused, s3: Prefix, gateway: Gateway, status: int,
                                   filler: bytes, count: int) -> None:
    body = b"<ListBucketResult>" + filler * count + b"</ListBucketResult>"
    gateway.inject(lambda request, forward: Reply(status, {}, body), is_listing)
    # A hedge would hold a second reply.
    assert "is larger than" in refused(Exit.DAMAGED, "ls", s3 / "x", "--retry-count=0",
                                       S3_ENDPOINT_URIS=gateway.url)


@pytest.mark.parametrize("line, times, cause", [
    pytest.param("127.0.0.{1..99999999999}", 1, "1024 items", id="range"),
    pytest.param("127.{0..99}.{0..99}.{1..99}", 1, "1024 items", id="product"),
    pytest.param("127.0.0.1:{1..1000}" + "/" * MIB, 1, "65536 bytes", id="template"),
    pytest.param("127.0.0.1:{1..1000}" + "/" * 2000, 1, "1024 bytes", id="item"),
    pytest.param("127.0.0.1:{1..1000}\n", 100_000, "16384 times", id="repeats"),
    pytest.param("\n", 15 * MIB, "1000000 lines", id="lines"),
    pytest.param("#", 17 * MIB, "16.0 MiB", id="bytes"),
])
def test_a_file_of_endpoints(refused, tmp_path: Path, line: str, times: int, cause: str) -> None:
    (tmp_path / "list").write_text(line * times)
    assert cause in refused(Exit.INVALID, "net", "show", "s3://lab", S3_ENDPOINT_URIS="",
                            S3_ENDPOINT_FILE="list")


@pytest.mark.parametrize("piece, times", [
    ("n[1-99999999999]", 1), ("n[1-999][1-999]", 1), ("1,", 7 * MIB)])
def test_a_file_of_hosts(refused, tmp_path: Path, piece: str, times: int) -> None:
    (tmp_path / "hosts").write_text(piece if times == 1 else f"n[{piece * times}1]")
    assert "100000 hosts" in refused(Exit.INVALID, "scavenge", "cache", "box", "--launcher=local",
                                     "--hosts=@hosts")


def test_a_profile_whose_keys_multiply(refused, server_url: str, tmp_path: Path) -> None:
    (tmp_path / "config").write_text(
        f"[default]\nendpoint_url = {server_url}\n{'k' * MIB} =\n"
        + "".join(f" {key}=1\n" for key in range(1000)))
    assert "line 3" in refused(Exit.INVALID, "net", "show", "s3://lab", S3_ENDPOINT_URIS="",
                               AWS_CONFIG_FILE="config")


def test_a_path_past_the_limit(refused, tmp_path: Path) -> None:
    (tmp_path / "deep").mkdir()
    folder = os.open(tmp_path / "deep", os.O_RDONLY)
    for _ in range(129):
        os.mkdir("d" * 255, dir_fd=folder)
        above, folder = folder, os.open("d" * 255, os.O_RDONLY, dir_fd=folder)
        os.close(above)
    os.close(folder)
    assert "32768 bytes" in refused(Exit.INVALID, "save", "deep", "box")


def test_a_scrconf_whose_variables_multiply(job: Job) -> None:
    (job.prefix / ".scrconf").write_text("SCR_FLUSH=" + "$LONG" * 10_000)
    outcome = job.on("a").with_env(LONG="x" * 10_000).run("init")
    assert outcome.failures == [["init"]] and "65536 bytes" in outcome.messages[0]
