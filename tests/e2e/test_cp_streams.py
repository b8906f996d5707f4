"""cp from standard input, and to standard output."""

import os
import signal
import stat
from pathlib import Path

import pytest

from harness import faults
from harness.command import Exit, Railyard
from harness.gateway import Gateway
from harness.messages import is_complete, is_initiate, is_upload
from harness.places import Folder, Place, Prefix
from harness.trees import MIB, make_tree, noise

PART_BYTES = 8 * MIB


def reading(railyard: Railyard, path: str) -> Railyard:
    return railyard.under("sh", "-c", f'exec "$@" <{path}', "sh")


@pytest.mark.parametrize("size, memory", [(0, "128MiB"), (PART_BYTES, "128MiB"),
                                          (2 * PART_BYTES + 1, "32MiB"), (PART_BYTES + 1, "8MiB")],
                         ids=["empty", "one-part", "in-memory", "spilled"])
def test_a_stream_goes_in_and_out(railyard: Railyard, store: Place, tmp_path: Path, size: int,
                                  memory: str) -> None:
    content = noise(size)
    make_tree(tmp_path, {"in": content})
    report = reading(railyard, "in").json("cp", "-", store / "a/b", "--memory", memory)
    assert (report["files"], report["bytes"], report["moved_bytes"]) == (1, size, size)
    assert store.contents() == {"a/b": content}
    assert railyard("cp", store / "a/b", "-").stdout == content
    assert not (tmp_path / "-").exists()


@pytest.mark.parametrize("ends", [False, True], ids=["blocked", "writer-ends-too"])
def test_a_stopped_stream_leaves_the_old_file(railyard: Railyard, store: Place, tmp_path: Path,
                                              ends: bool) -> None:
    store.write("file", b"old")
    os.mkfifo(tmp_path / "pipe")
    job = reading(railyard, "pipe").start("cp", "-", store / "file")
    with open(tmp_path / "pipe", "wb", buffering=0) as pipe:
        pipe.write(bytes(PART_BYTES + 3 * MIB))
        job.process.send_signal(signal.SIGTERM)
        if ends:
            pipe.close()
        job.finish(Exit.TERMINATED)
    assert store.contents() == {"file": b"old"}


def test_a_refused_part_aborts_the_upload(railyard: Railyard, s3: Prefix, gateway: Gateway) -> None:
    gateway.inject(faults.refuse(403, "AccessDenied"), when=is_upload, after=1)
    reading(railyard.via(gateway), "/dev/zero").fails(Exit.DENIED, "cp", "-", s3 / "file",
                                                      "--memory=32MiB")
    aborts = gateway.served(lambda each: each.method == "DELETE" and is_for_file(each.path))
    assert gateway.requests(is_initiate) and aborts and s3.paths() == []
    assert not [each for each in gateway.requests(is_complete) if is_for_file(each.path)]


def is_for_file(path: str) -> bool:
    return path.endswith("/file")


@pytest.mark.parametrize("source", ["&-", "."], ids=["closed", "folder"])
def test_unreadable_input_is_not_an_empty_file(railyard: Railyard, tmp_path: Path,
                                               source: str) -> None:
    make_tree(tmp_path, {"file": b"old"})
    assert "standard input" in reading(railyard, source).fails(Exit.FAILED, "cp", "-", "file")
    assert (tmp_path / "file").read_bytes() == b"old"


def test_a_private_file_stays_private(railyard: Railyard, tmp_path: Path) -> None:
    make_tree(tmp_path, {"file": b"old", "in": b"new"})
    (tmp_path / "file").chmod(0o600)
    reading(railyard, "in")("cp", "-", "file")
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o600
    assert (tmp_path / "file").read_bytes() == b"new"


def test_what_a_stream_cannot_do_is_refused(railyard: Railyard, small: Path,
                                            tmp_path: Path) -> None:
    railyard("save", small, "box", "--name=one")
    before = Folder(tmp_path).contents()
    for words in (["-", "small"], ["-", "new/"], ["-", "-"], ["-", "small/weights", "new"],
                  ["-r", "small", "-"], ["small", "-"], ["small/weights", "-", "--json"],
                  ["-", "new", "--dry-run"], ["-", "box/one/weights"]):
        railyard.fails(Exit.INVALID, "cp", *words)
    assert Folder(tmp_path).contents() == before
    railyard("cp", "small/meta/config", "./-")
    assert (tmp_path / "-").read_bytes() == b"{}"
