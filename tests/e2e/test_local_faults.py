"""Trouble on the node's own side: permissions, space, changing sources and things in the way."""

import subprocess
import threading
from pathlib import Path

import pytest

from harness import faults
from harness.command import Exit, Railyard
from harness.gateway import Gateway
from harness.messages import is_download, is_upload
from harness.places import Folder, Place, Prefix
from harness.trees import (MIB, PART_BYTES, contents, make_awkward_tree, make_tree, noise,
                           snapshot)


def writer_of(command: str, railyard: Railyard, source: Path) -> list[str]:
    """The words of a command that writes the source's files, all but the destination."""
    if command == "restore":
        railyard("save", source, "box")
        return ["restore", "box"]
    return [*command.split(), str(source)]


@pytest.mark.parametrize("victim", ["meta", "weights"])
def test_an_unreadable_source_is_never_passed_over(
        unprivileged: Railyard, store: Place, small: Path, victim: str) -> None:
    (small / victim).chmod(0)
    assert victim in unprivileged.fails(Exit.DENIED, "save", small, store / "box")
    assert victim in unprivileged.fails(Exit.DENIED, "cp", "-r", small, store / "copy")
    assert unprivileged.version_names(store / "box") == []
    (small / victim).chmod(0o700)


def test_an_unreadable_container_is_not_a_first_run(unprivileged: Railyard, small: Path,
                                                    tmp_path: Path, out: Path) -> None:
    unprivileged("save", small, "box")
    (tmp_path / "box/.railyard/log").chmod(0)
    assert "box" in unprivileged.fails(Exit.DENIED, "restore", "box", out, "--if-exists")
    (tmp_path / "box/.railyard/log").chmod(0o700)


@pytest.mark.parametrize("command", ["restore", "cp -r"])
def test_read_only_folders_are_no_obstacle_to_a_rerun(unprivileged: Railyard, tmp_path: Path,
                                                      out: Path, command: str) -> None:
    source = make_awkward_tree(tmp_path / "source")
    words = writer_of(command, unprivileged, source)
    unprivileged(*words, out)
    (out / "sealed/file").chmod(0o644)
    (out / "sealed/file").write_bytes(b"changed")
    unprivileged(*words, out)
    assert snapshot(out) == snapshot(source)


def test_save_needs_a_folder(railyard: Railyard, small: Path, out: Path) -> None:
    assert "absent" in railyard.fails(Exit.NOT_FOUND, "save", "absent", out)
    assert "weights" in railyard.fails(Exit.INVALID, "save", small / "weights", out)
    assert not out.exists()


@pytest.mark.parametrize("command", ["save", "restore", "cp -r"])
def test_a_file_size_limit(railyard: Railyard, medium: Path, out: Path, command: str) -> None:
    words = writer_of(command, railyard, medium)
    message = railyard.under("prlimit", f"--fsize={MIB}").fails(Exit.NO_SPACE, *words, out)
    assert "weights" in message and "ulimit" in message
    assert list(out.rglob("weights")) == []
    railyard(*words, out)
    assert [path.read_bytes() for path in out.rglob("weights")] == [Folder(medium).read("weights")]


@pytest.mark.parametrize("command", ["save", "restore", "cp -r"])
def test_a_full_disk(railyard: Railyard, medium: Path, tiny_disk: Path, command: str) -> None:
    words, out = writer_of(command, railyard, medium), tiny_disk / "out"
    assert "No space left" in railyard.fails(Exit.NO_SPACE, *words, out)
    assert list(out.rglob("weights")) == [] and railyard.version_names(out) == []
    subprocess.run(["mount", "-o", "remount,size=16m", tiny_disk], check=True)
    railyard(*words, out)
    assert [path.read_bytes() for path in out.rglob("weights")] == [Folder(medium).read("weights")]
    assert list(out.rglob(".railyard-*")) == []


@pytest.mark.parametrize("size", [10 * PART_BYTES, MIB], ids=["rewritten", "shrunk"])
@pytest.mark.parametrize("command", ["save", "cp -r"])
def test_a_file_that_changes_under_the_copy(railyard: Railyard, s3: Prefix, gateway: Gateway,
                                            tmp_path: Path, command: str, size: int) -> None:
    source = make_tree(tmp_path / "source", {"weights": noise(10 * PART_BYTES)})
    changed = noise(size, "changed")
    lock, changes = threading.Lock(), [changed]

    # No part is answered before the change, and the budget is too small to send all at once.
    def change_once() -> None:
        with lock:
            if changes:
                (source / "weights").write_bytes(changes.pop())
    gateway.inject(faults.meanwhile(change_once), when=is_upload)
    words = [*command.split(), str(source), s3 / "to", "--memory", "8MiB"]
    assert "weights" in railyard.via(gateway).fails(Exit.SOURCE_CHANGED, *words)
    gateway.reset()  # The command may have ended before the change has.
    assert railyard.version_names(s3 / "to") == []
    assert not any(path.endswith("/weights") for path in s3.paths())

    railyard(*words)
    assert [s3.read(path) for path in s3.paths() if path.endswith("/weights")] == [changed]


@pytest.mark.parametrize("command", ["cp", "cat"])
def test_an_object_that_is_overwritten_is_never_read_as_a_mixture(
        railyard: Railyard, each_s3: Prefix, gateway: Gateway, out: Path, command: str) -> None:
    original = noise(4 * PART_BYTES)
    each_s3.write("weights", original)
    gateway.inject(faults.meanwhile(lambda: each_s3.write("weights", original[::-1])),
                   when=is_download, after=1, times=1)
    # A race could fetch the old bytes before the write lands.
    result = railyard.via(gateway)(command, each_s3 / "weights", "--memory=8MiB", "--retry-count=0",
                                   *([out] if command == "cp" else []), code=Exit.SOURCE_CHANGED)
    assert "weights" in result.message
    assert original.startswith(result.stdout) and not out.exists()


@pytest.mark.parametrize("command", ["restore", "cp -r"])
def test_links_in_the_target_are_never_followed(railyard: Railyard, small: Path, tmp_path: Path,
                                                out: Path, command: str) -> None:
    words = writer_of(command, railyard, small)
    outside = Folder(make_tree(tmp_path / "outside", {"precious": b"precious"}))
    make_tree(out, {})
    (out / "meta").symlink_to(outside.root)
    (out / "weights").symlink_to(outside / "precious")
    assert "meta" in railyard.fails(Exit.CONFLICT, *words, out)

    (out / "meta").unlink()
    railyard(*words, out)
    assert contents(out) == contents(small)
    assert outside.contents() == {"precious": b"precious"}


@pytest.mark.parametrize("obstacle", ["meta", "weights/mine"])
@pytest.mark.parametrize("command", ["restore", "cp -r"])
def test_a_file_for_a_folder_or_a_folder_for_a_file_is_refused(
        railyard: Railyard, small: Path, out: Path, command: str, obstacle: str) -> None:
    words = writer_of(command, railyard, small)
    make_tree(out, {obstacle: b"mine"})
    assert obstacle.split("/")[0] in railyard.fails(Exit.CONFLICT, *words, out)
    assert (out / obstacle).read_bytes() == b"mine"


@pytest.mark.parametrize("key", ["../escaped", "a/../../escaped", "{}/escaped", "a/./escaped"])
def test_a_key_cannot_lead_out_of_the_target(railyard: Railyard, ceph: Prefix, tmp_path: Path,
                                             key: str) -> None:
    ceph.fill({"top/fine": b"x", f"top/{key.format(tmp_path)}": b"x"})
    assert "escaped" in railyard.fails(Exit.INVALID, "cp", "-r", ceph / "top", "deep/out")
    assert Folder(tmp_path).paths() == ["deep/out/fine"]
