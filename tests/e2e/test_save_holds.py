"""Status 0 from a save means that the store holds the source's bytes, and only what it should."""

import mmap
import os
import shutil
import stat
import struct
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import faults
from harness.checksums import with_own_crc
from harness.command import Exit, Railyard, stop_tracing
from harness.crew import Crew, traced
from harness.gateway import Gateway
from harness.messages import is_upload
from harness.places import Folder, Place
from harness.python import Python
from harness.trees import MIB, contents, flip_bit, make_tree, noise

WAYS = ["alone", "collective", "node-local"]


def save(railyard: Railyard, way: str, *words: str | Path, code: Exit = Exit.OK) -> None:
    if way == "alone":
        railyard("save", *words, code=code)
        return
    crew = Crew(railyard, "save", *words, *["--node-local"] * (way == "node-local"), size=2)
    crew.succeeds() if code == Exit.OK else crew.fails(code)


@pytest.fixture
def mapped(tiny_disk: Path) -> Iterator[mmap.mmap]:
    """The file `state`, on a file system where writes through a mapping move no time."""
    with open(tiny_disk / "state", "w+b") as file:
        file.truncate(1004)
        with mmap.mmap(file.fileno(), 0) as mapping:
            mapping[:] = with_own_crc(noise(1000, "first"))
            yield mapping


@pytest.mark.parametrize("way", WAYS)
def test_a_change_that_moves_no_time_is_saved(railyard: Railyard, tiny_disk: Path,
                                              mapped: mmap.mmap, out: Path, way: str) -> None:
    for name in ([], ["--name=latest"]):
        save(railyard, way, tiny_disk, "box", *name)
    mapped[:] = with_own_crc(noise(1000, "second"))
    save(railyard, way, tiny_disk, "box", "--name=latest", code=Exit.CONFLICT)
    save(railyard, way, tiny_disk, "box", "--name=latest", "--replace")
    railyard("restore", "box", out)
    assert (out / "state").read_bytes() == mapped[:]

    save(railyard, way, tiny_disk, "other")
    mapped[:] = with_own_crc(noise(1000, "third"))
    for _ in range(2):
        save(railyard, way, tiny_disk, "other")
    assert len(railyard.version_names("other")) == 2
    railyard("restore", "other", out)
    assert (out / "state").read_bytes() == mapped[:]


def test_a_write_through_a_mapping_during_the_save(
        railyard: Railyard, s3: Place, gateway: Gateway, tiny_disk: Path,
        mapped: mmap.mmap) -> None:
    def write() -> None:
        mapped[:] = with_own_crc(noise(1000, "second"))
    gateway.inject(faults.meanwhile(write), is_upload)
    assert "state" in railyard.via(gateway).fails(Exit.SOURCE_CHANGED, "save", tiny_disk,
                                                  s3 / "box")
    assert railyard.version_names(s3 / "box") == []


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("harm", ["file", "byte", "index"])
def test_the_same_save_mends_a_damaged_version(railyard: Railyard, s3: Place, sharded: Path,
                                               tmp_path: Path, out: Path, way: str,
                                               harm: str) -> None:
    save(railyard, way, sharded, s3 / "box", "--name=old")
    shards = [path for path in s3.paths("box/.railyard/data/") if "/tree-" in path]
    railyard("save", make_tree(tmp_path / "later", {"state": b"later"}), s3 / "box", "--name=new")
    if harm == "byte":
        s3.write("box/old/weights", flip_bit(s3.read("box/old/weights")))
    elif harm == "file":
        s3.delete("box/old/weights")
    else:
        for shard in shards:
            s3.delete(shard)
    railyard("verify", s3 / "box", code=Exit.DAMAGED)

    save(railyard, way, sharded, s3 / "box", "--name=old")
    assert railyard.json("verify", s3 / "box")["versions"] == ["old", "new"]
    assert railyard.json("restore", s3 / "box", "newest")["version"] == "new"
    railyard("restore", s3 / "box", out, "--name=old")
    assert contents(out) == contents(sharded)


def test_an_unnamed_save_mends_the_newest(railyard: Railyard, small: Path, tmp_path: Path,
                                          out: Path) -> None:
    name = railyard.json("save", small, "box")["version"]
    (tmp_path / f"box/{name}/weights").unlink()
    assert "damaged" in railyard("save", small, "box").stderr
    assert railyard.version_names("box") == [name]
    railyard("restore", "box", out)
    assert contents(out) == contents(small)


def test_mending_replaces_no_other_content(railyard: Railyard, tiny_disk: Path, mapped: mmap.mmap,
                                           tmp_path: Path) -> None:
    railyard("save", tiny_disk, "box", "--name=v")
    (tmp_path / "box/v/state").unlink()
    mapped[:5] = b"other"
    railyard.fails(Exit.CONFLICT, "save", tiny_disk, "box", "--name=v")


def test_the_same_save_brings_back_a_lost_copy(railyard: Railyard, small: Path,
                                               tmp_path: Path) -> None:
    railyard("pool", "create", "pool", "--target=t1", "--target=t2")
    words = ("save", str(small), "pool/box", "--name=v", "--oclass=RP_2")
    railyard(*words)
    for target in ("t1", "t2"):
        shutil.rmtree(next(tmp_path.glob(f"{target}/box/.railyard/data/*/objects")))
        railyard(*words)
        railyard("verify", "pool/box")


def test_a_mended_version_is_as_well_protected(railyard: Railyard, small: Path,
                                               tmp_path: Path) -> None:
    railyard("pool", "create", "pool", "--target=t1", "--target=t2")
    railyard("save", small, "pool/box", "--name=v", "--oclass=RP_2", "--pack")
    (tmp_path / "t1").rename(tmp_path / "away")
    railyard("save", small, "pool/box", "--name=v", code=Exit.UNAVAILABLE)
    (tmp_path / "away").rename(tmp_path / "t1")
    railyard("verify", "pool/box")

    for objects in tmp_path.glob("t?/box/.railyard/data/*/objects"):
        shutil.rmtree(objects)
    railyard("save", small, "pool/box", "--name=v")
    railyard("verify", "pool/box")
    (version,) = railyard.json("versions", "pool/box")
    assert (version["oclass"], version["pack"]) == ("RP_2", True)


@pytest.mark.parametrize("flags", [[], ["--pack"]])
def test_what_vanishes_before_the_commit_is_sent_again(
        railyard: Railyard, s3: Place, gateway: Gateway, sharded: Path, out: Path,
        flags: list[str]) -> None:
    def purge() -> None:
        s3.delete(max(path for path in s3.paths() if "/objects/" in path or "/v/" in path))
    rule = gateway.inject(faults.meanwhile(purge), times=1,
                          when=lambda request: request.method == "PUT" and "/tree-" in request.path)
    railyard.via(gateway).without_hedging()("save", sharded, s3 / "box", "--name=v", *flags)
    assert rule.fired == 1
    railyard("restore", s3 / "box", out)
    assert contents(out) == contents(sharded)


@pytest.mark.parametrize("flags", [[], ["--pack"]])
def test_nodes_cannot_pass_off_two_contents_by_one_checksum(railyard: Railyard, tmp_path: Path,
                                                            flags: list[str]) -> None:
    crew = Crew(railyard, size=2, ranks=[])
    for rank in range(2):
        folder = make_tree(tmp_path / f"node{rank}", {"chunk": with_own_crc(noise(100, rank))})
        crew.start(rank, railyard, "save", folder, "box", "--node-local", *flags)
    assert "chunk" in crew.fails(Exit.CONFLICT)
    assert railyard.version_names("box") == []


def test_a_lost_file_is_not_mended_by_other_bytes_of_its_checksum(railyard: Railyard,
                                                                  tmp_path: Path) -> None:
    chunk = make_tree(tmp_path / "source", {"chunk": with_own_crc(noise(100, 0))}) / "chunk"
    railyard("save", "source", "box", "--name=v")
    (tmp_path / "box/v/chunk").unlink()
    chunk.write_bytes(with_own_crc(noise(100, 1)))
    railyard.fails(Exit.CONFLICT, "save", "source", "box", "--name=v")


@pytest.mark.parametrize("way", WAYS)
def test_a_folder_with_no_data_is_refused(railyard: Railyard, small: Path, tmp_path: Path,
                                          way: str) -> None:
    railyard("cont", "create", "box", "--keep=1")
    railyard("save", small, "box", "--name=good")
    hollow = make_tree(tmp_path / "hollow", {"rank0/state": b""})
    save(railyard, way, hollow, "box", code=Exit.INVALID)
    save(railyard, way, hollow, "box", "--name=hollow", "--allow-empty")
    assert railyard.version_names("box") == ["good", "hollow"]


def test_links_out_of_the_tree_need_a_choice(railyard: Railyard, python: Python, small: Path,
                                             tmp_path: Path) -> None:
    make_tree(tmp_path / "blobs", {"weights": b"real"})
    (small / "inside").symlink_to("meta/config")
    railyard("save", small, "box")
    (small / "outside").symlink_to("../blobs/weights")
    message = railyard.fails(Exit.INVALID, "save", small, "box")
    assert "outside" in message and "--follow-links" in message and "--keep-links" in message
    railyard.fails(Exit.INVALID, "save", small, "box", "--follow-links", "--keep-links")

    railyard("save", small, "box", "--name=followed", "--follow-links")
    railyard("save", small, "box", "--name=kept", "--keep-links")
    python("""
        railyard.save("small", "box", "followed by Python", follow_links=True)
        railyard.save("small", "box", "kept by Python", keep_links=True)
    """)
    for name in railyard.version_names("box")[1:]:
        railyard("restore", "box", name, "--name", name)
        assert (tmp_path / name / "outside").is_symlink() == name.startswith("kept")
        assert (tmp_path / name / "outside").read_bytes() == b"real"


@pytest.mark.parametrize("way", WAYS)
def test_replace_frees_what_it_replaced(railyard: Railyard, store: Place, small: Path,
                                        way: str) -> None:
    for step in range(2):
        make_tree(small, {"weights": noise(1000, step)})
        save(railyard, way, small, store / "box", "--name=latest", "--replace")
    assert [path for path in store.paths() if path.endswith("weights")] == ["box/latest~2/weights"]


def test_stored_files_are_read_only_and_new(railyard: Railyard, medium: Path, tmp_path: Path,
                                            out: Path) -> None:
    make_tree(medium, {"in parts": noise(33 * MIB)})
    for path in medium.rglob("*"):
        os.utime(path, (1_000_000_000, 1_000_000_000))
    railyard("save", medium, "box", "--name=v")
    railyard("restore", "box", out)
    for name in Folder(medium).paths():
        stored, restored = (tmp_path / "box/v" / name).stat(), (out / name).stat()
        assert stored.st_mode & 0o222 == 0 and stored.st_mtime > time.time() - 3600
        assert (restored.st_mode, restored.st_mtime) == ((medium / name).stat().st_mode, 1e9)


@pytest.mark.parametrize("private", ["secret", "folder"])
def test_a_pack_is_no_more_open_than_its_files(railyard: Railyard, tmp_path: Path,
                                               private: str) -> None:
    source = make_tree(tmp_path / "source", {"open": b"open", "folder/secret": b"the secret"})
    next(source.rglob(private)).chmod(0o700)
    railyard("save", source, "box", "--pack")
    holders = [path for path in (tmp_path / "box").rglob("*")
               if path.is_file() and b"the secret" in path.read_bytes()]
    assert [stat.S_IMODE(path.stat().st_mode) & 0o077 for path in holders] == [0]


def test_an_acls_mask_does_not_become_the_groups_rights(railyard: Railyard, tmp_path: Path,
                                                        out: Path) -> None:
    source = make_tree(tmp_path / "source", {"secret": b"for one other user"})
    # Tag, rights and id of: the owner, one named user, the group, the mask, and all others.
    entries = [(1, 6, -1), (2, 6, 61009), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    os.setxattr(source / "secret", "system.posix_acl_access",
                struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries))
    assert stat.S_IMODE((source / "secret").stat().st_mode) == 0o660
    railyard("save", source, "box", "--name=v")
    railyard("restore", "box", out)
    railyard("cp", "-r", source, "copy")
    for folder in (tmp_path / "box/v", out, tmp_path / "copy"):
        assert (folder / "secret").stat().st_mode & 0o077 == 0


def test_a_file_that_is_moved_during_the_walk(railyard: Railyard, tmp_path: Path) -> None:
    source = make_tree(tmp_path / "source", {"a/first": b"1", "m/middle": b"2", "z/moved": b"3"})
    log = tmp_path / "calls"
    log.touch()
    job = traced(railyard, log, "-P", source / "m", "-e", "trace=getdents64",
                 "-e", "inject=getdents64:delay_enter=600s").start("save", source, "box")
    job.wait_until(log.read_text)
    (source / "z/moved").rename(source / "a/moved")
    stop_tracing(job)
    job.finish(Exit.SOURCE_CHANGED)
