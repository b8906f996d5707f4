"""--archive: owners, ACLs, extended attributes and hard links, and what is said without them."""

import os
import re
import signal
import stat
import struct
from collections import defaultdict
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.crew import traced
from harness.mounting import Mounter
from harness.places import Place
from harness.python import Python
from harness.trees import MIB, contents, make_tree, noise

OWNER, GROUP, READER = 61001, 61002, 61003
ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
CAP_NET_RAW = struct.pack("<5I", 0x02000000, 1 << 13, 0, 0, 0)
IS_ROOT = os.geteuid() == 0

as_root = pytest.mark.skipif(not IS_ROOT, reason="needs root, to give files away")


def acl(*, reader: int, group: int, others: int) -> bytes:
    """Its owner has all rights, and the user READER has `reader`."""
    entries = [(0x01, 7, -1), (0x02, reader, READER), (0x04, group, -1), (0x10, reader | group, -1),
               (0x20, others, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@pytest.fixture
def tree(tmp_path: Path) -> Path:
    root = make_tree(tmp_path / "tree", {
        "plain": b"plain", "tagged": b"tagged", "for-one": b"only READER may read this",
        "not-for-one": b"all but READER may read this", "team/file": b"team", "program": b"#!",
        "a/first": b"three names", "large": noise(33 * MIB), "empty": b""})
    for name, first in {"a/second": "a/first", "team/third": "a/first", "z-large": "large",
                        "z-empty": "empty"}.items():
        (root / name).hardlink_to(root / first)
    (root / "symbolic").symlink_to("plain")
    if IS_ROOT:
        for name in (".", "tagged", "team", "program", "large", "symbolic", "for-one"):
            os.lchown(root / name, OWNER, GROUP)
        os.setxattr(root / "program", "security.capability", CAP_NET_RAW)
    for name in (".", "tagged", "team", "large"):
        os.setxattr(root / name, "user.note", b"\0\xff" + name.encode())
    os.setxattr(root / "tagged", "user.empty", b"")
    os.setxattr(root / "for-one", ACCESS, acl(reader=4, group=0, others=0))
    os.setxattr(root / "not-for-one", ACCESS, acl(reader=0, group=4, others=4))
    os.setxattr(root / "team", DEFAULT, acl(reader=5, group=5, others=0))
    for name, mode in {"tagged": 0o444, "program": 0o6755, "team": 0o2755}.items():
        (root / name).chmod(mode)
    return root


def attributes(path: Path) -> dict[str, bytes]:
    return {name: os.getxattr(path, name) for name in os.listxattr(path, follow_symlinks=False)
            if not name.startswith(("user.railyard.", "security.selinux"))}


def hard_links(root: Path) -> list[list[str]]:
    names = defaultdict(list)
    for name in sorted(contents(root)):
        names[(root / name).lstat().st_ino].append(name)
    return sorted(group for group in names.values() if len(group) > 1)


def everything(root: Path) -> dict[str, object]:
    def describe(path: Path) -> object:
        status = path.lstat()
        return (stat.filemode(status.st_mode), status.st_uid, status.st_gid, status.st_mtime_ns,
                attributes(path))
    files = contents(root)
    return {**{name: (files.get(name), describe(root / name)) for name in [".", *files]},
            "hard links": hard_links(root)}


def notices(railyard: Railyard, *words: str | Path) -> list[str]:
    return [line.removeprefix("railyard: ") for line in railyard(*words).stderr.splitlines()]


def refusing(railyard: Railyard, calls: str, error: str) -> Railyard:
    return railyard.under("strace", "-f", "--seccomp-bpf", "-o", "/dev/null",
                          "-e", f"trace={calls}", "-e", f"inject={calls}:error={error}")


def test_cp_keeps_everything_and_copies_linked_bytes_once(railyard: Railyard, tree: Path,
                                                          out: Path) -> None:
    report = railyard.json("cp", "-a", tree, out)
    assert everything(out) == everything(tree)
    assert report["skipped_bytes"] == 33 * MIB + 2 * len(b"three names")


def test_a_second_cp_follows_what_has_changed(railyard: Railyard, tree: Path, out: Path) -> None:
    assert notices(railyard, "cp", "-a", tree, out) == []
    os.removexattr(tree / "for-one", ACCESS)
    os.removexattr(tree / "team", DEFAULT)
    (tree / "tagged").chmod(0o644)
    os.removexattr(tree / "tagged", "user.empty")
    os.setxattr(tree / "tagged", "user.note", b"new")
    (tree / "a/second").unlink()
    (tree / "a/second").write_bytes(b"three names")
    (tree / "team/file").unlink()
    (tree / "team/file").hardlink_to(tree / "plain")
    railyard("cp", "-a", tree, out)
    assert everything(out) == everything(tree)


@pytest.mark.parametrize("flags", [[], ["--pack"]])
def test_a_version_keeps_everything(railyard: Railyard, store: Place, tree: Path, out: Path,
                                    flags: list[str]) -> None:
    assert notices(railyard, "save", "-a", *flags, tree, store / "box") == []
    for how in ([], [], ["--in-place"]):
        assert notices(railyard, "restore", "-a", *how, store / "box", out) == []
        assert everything(out) == everything(tree)


def test_crews_replicas_and_incremental_saves_keep_everything(railyard: Railyard, tree: Path,
                                                              tmp_path: Path) -> None:
    def crew(*words: str | Path) -> None:
        for job in [railyard.start(*words, "-a", "--collective", "--size=2", f"--rank={rank}")
                    for rank in range(2)]:
            job.finish()

    railyard("save", "--incremental", "--exclude=z-large", tree, "box")
    crew("save", "--incremental", tree, "box")
    railyard("replicate", "box", "replica")
    crew("restore", "replica", "restored")
    crew("cp", "restored", "copied")
    assert everything(tmp_path / "copied") == everything(tree)


def test_python_takes_archive(python: Python, tree: Path, tmp_path: Path) -> None:
    python("""
        railyard.save("tree", "box", archive=True)
        railyard.restore("box", "restored", archive=True)
        railyard.copy("restored", "copied", recursive=True, archive=True)
    """)
    assert everything(tmp_path / "copied") == everything(tree)


def test_names_are_linked_without_the_first_of_them(railyard: Railyard, tree: Path,
                                                    out: Path) -> None:
    railyard("save", "-a", tree, "box")
    railyard("restore", "-a", "box", out, "--include=a/second", "--include=team/third")
    assert hard_links(out) == [["a/second", "team/third"]]
    assert (out / "team/third").read_bytes() == b"three names"


def test_without_it_one_line_says_what_is_left_behind(railyard: Railyard, tree: Path, small: Path,
                                                      tmp_path: Path) -> None:
    def left(kinds: str, first: Path) -> list[str]:
        return [f"left behind: {kinds} (first at {first}); --archive keeps them"]

    kinds = "ACLs, extended attributes, hard links"
    owners = "owners, groups, " if IS_ROOT else ""
    assert notices(railyard, "save", tree, "plain") == left(kinds, tree)
    assert notices(railyard, "cp", "-r", tree, "copied") == left(owners + kinds, tree)
    railyard("save", "-a", tree, "box", "--name=v")
    assert notices(railyard, "restore", "box", "out") == left(owners + kinds, tmp_path / "box/v")
    for folder in (tmp_path / "copied", tmp_path / "out"):
        assert contents(folder) == contents(tree) and hard_links(folder) == []
        assert not any(attributes(path) for path in folder.rglob("*"))

    # Neither a name outside the tree nor a restore's own attribute is anything to keep.
    (tmp_path / "outside").hardlink_to(next(path for path in small.rglob("*") if path.is_file()))
    assert notices(railyard, "save", small, "other") == []
    assert notices(railyard, "save", "out", "other") == []


def test_a_rerun_with_it_completes_a_copy_without_it(railyard: Railyard, tree: Path,
                                                     out: Path) -> None:
    railyard("save", "-a", tree, "box")
    railyard("restore", "box", out)
    os.chown(out, tree.stat().st_uid, tree.stat().st_gid)
    railyard("restore", "-a", "box", out)
    assert everything(out) == everything(tree)


def test_no_stored_copy_is_more_readable_than_its_source(railyard: Railyard, tree: Path,
                                                         tmp_path: Path) -> None:
    railyard("save", "-a", tree, "box", "--name=v")
    for name in ("for-one", "not-for-one"):
        stored = tmp_path / "box/v" / name
        assert (stored.stat().st_mode & 0o077, attributes(stored)) == (0, {})


def test_the_destinations_default_acl_is_not_inherited(railyard: Railyard, tree: Path,
                                                       tmp_path: Path) -> None:
    (tmp_path / "open").mkdir()
    os.setxattr(tmp_path / "open", DEFAULT, acl(reader=7, group=7, others=7))
    railyard("cp", "-a", tree, "open/copy")
    assert everything(tmp_path / "open/copy") == everything(tree)


def test_a_shared_folder_is_not_given_away(railyard: Railyard, tree: Path, out: Path) -> None:
    out.mkdir()
    out.chmod(0o1777)
    (line,) = notices(railyard, "cp", "-a", tree, out)
    assert line.startswith(f"{out} itself keeps its owner")
    assert (out.stat().st_uid, out.stat().st_mode & 0o7777) == (os.geteuid(), 0o1777)


def test_edits_outweigh_a_saved_acl_and_a_saved_link(railyard: Railyard, mount: Mounter, tree: Path,
                                                     out: Path) -> None:
    railyard("save", "-a", tree, "box")
    folder = mount("box")
    assert attributes(folder / "tagged") == attributes(tree / "tagged")
    (folder / "for-one").chmod(0o700)
    before = (folder / "a/first").stat()
    with open(folder / "a/first", "r+b") as file:
        file.write(b"THREE")
    os.utime(folder / "a/first", ns=(0, before.st_mtime_ns))
    railyard("unmount", folder)

    railyard("restore", "-a", "box", out)
    assert ((out / "for-one").stat().st_mode & 0o777, attributes(out / "for-one")) == (0o700, {})
    assert [(out / name).read_bytes() for name in ("a/first", "a/second")] == [
        b"THREE names", b"three names"]
    assert ["a/second", "team/third"] in hard_links(out)


@as_root
def test_without_the_right_to_give_files_away(railyard: Railyard, tree: Path, out: Path) -> None:
    said = notices(railyard.under("setpriv", "--bounding-set=-chown"), "cp", "-a", tree, out)
    assert sorted(line.split(" (")[0] for line in said) == [
        "cannot keep ACLs", "cannot keep groups", "cannot keep owners"]
    assert contents(out) == contents(tree) and hard_links(out) == hard_links(tree)
    assert (out / "program").stat().st_mode & 0o7777 == 0o755
    assert ((out / "for-one").stat().st_mode & 0o077, attributes(out / "for-one")) == (0, {})
    assert attributes(out / "not-for-one") == attributes(tree / "not-for-one")


def test_on_a_file_system_without_attributes_or_hard_links(railyard: Railyard, tree: Path,
                                                           out: Path) -> None:
    said = notices(refusing(railyard, "fsetxattr,linkat", "EOPNOTSUPP"), "cp", "-a", tree, out)
    assert sorted(line.split(" (")[0] for line in said) == [
        "cannot keep ACLs", "cannot keep extended attributes", "cannot keep hard links"]
    assert contents(out) == contents(tree) and hard_links(out) == []
    assert [(out / name).stat().st_mode & 0o077 for name in ("for-one", "not-for-one")] == [0, 0]


def test_a_failing_disk_is_an_error_and_a_rerun_finishes(railyard: Railyard, tree: Path,
                                                         out: Path) -> None:
    failing = refusing(railyard, "linkat", "EIO")
    assert "hard link" in failing.fails(Exit.FAILED, "cp", "-a", tree, out)
    railyard("cp", "-a", tree, out)
    assert everything(out) == everything(tree)


def test_no_name_is_linked_to_the_old_copy_of_an_unreadable_file(
        railyard: Railyard, tmp_path: Path, out: Path) -> None:
    source = make_tree(tmp_path / "source", {"first": b"new", "other": b"other"})
    (source / "second").hardlink_to(source / "first")
    make_tree(out, {"first": b"old"})
    failing = refusing(railyard, "pread64", "EIO").under("-P", source / "first")
    said = failing("cp", "-a", source, out, code=Exit.FAILED).stderr
    assert f"cannot make {out / 'second'}" in said
    assert {path.name: path.read_bytes() for path in out.iterdir()} == {
        "first": b"old", "other": b"other"}


@pytest.mark.parametrize("command", [["cp", "-r", "source"], ["restore", "box"],
                                     ["restore", "--in-place", "box"]])
def test_without_it_an_equal_file_keeps_no_rights_of_its_own(
        railyard: Railyard, tmp_path: Path, out: Path, command: list[str]) -> None:
    source = make_tree(tmp_path / "source", dict.fromkeys(
        ["opened", "program", "one", "two", "team/file"], b"same"))
    (source / "one").chmod(0o600)
    (source / "two").chmod(0o644)
    railyard("save", source, "box")
    (out / "team").mkdir(parents=True)
    os.setxattr(out / "team", DEFAULT, acl(reader=5, group=5, others=0))
    railyard(*command, out)
    inheriting = (out / "team/file").stat().st_ino
    os.setxattr(out / "opened", ACCESS, acl(reader=4, group=0, others=0))
    if IS_ROOT:
        os.setxattr(out / "program", "security.capability", CAP_NET_RAW)
    (out / "two").unlink()
    (out / "two").hardlink_to(out / "one")

    railyard(*command, out)
    assert attributes(out / "opened") == attributes(out / "program") == {}
    assert [(out / name).stat().st_mode & 0o777 for name in ("one", "two")] == [0o600, 0o644]
    assert (out / "team/file").stat().st_ino == inheriting


def test_an_unfinished_copy_opens_no_folder_and_closes_none_in_use(
        railyard: Railyard, tmp_path: Path, out: Path) -> None:
    source = make_tree(tmp_path / "source", {"folder/first": b"bytes"})
    (source / "folder").chmod(0o750)
    (source / "second").hardlink_to(source / "folder/first")
    out.mkdir()
    os.setxattr(out, DEFAULT, acl(reader=7, group=7, others=7))
    failing = refusing(railyard, "linkat", "EIO")
    failing("cp", "-a", source, out, code=Exit.FAILED)
    assert ACCESS not in attributes(out / "folder")
    railyard("cp", "-a", source, out)
    failing("cp", "-a", source, out, code=Exit.FAILED)
    assert (out / "folder").stat().st_mode & 0o777 == 0o750


@as_root
def test_a_changed_program_loses_its_capability(railyard: Railyard, mount: Mounter, tmp_path: Path,
                                                out: Path) -> None:
    names = ["written", "cut", "given", "touched"]
    source = make_tree(tmp_path / "source", dict.fromkeys(names, b"program"))
    for name in names:
        os.setxattr(source / name, "security.capability", CAP_NET_RAW)
    railyard("save", "-a", "--pack", source, "box")
    folder = mount("box")
    with open(folder / "written", "r+b") as file:
        file.write(b"P")
    os.truncate(folder / "cut", 1)
    os.chown(folder / "given", OWNER, -1)
    os.utime(folder / "touched", (1, 1))
    railyard("unmount", folder)
    railyard("restore", "-a", "box", out)
    assert [name for name in names if attributes(out / name)] == ["touched"]


@as_root
def test_a_used_folder_with_the_same_mode_is_not_given_away(railyard: Railyard, tree: Path,
                                                            out: Path) -> None:
    make_tree(out, {"mine": b"mine"}).chmod(tree.stat().st_mode & 0o7777)
    (line,) = notices(railyard, "cp", "-a", tree, out)
    assert line.startswith(f"{out} itself keeps its owner")
    assert out.stat().st_uid == 0


@as_root
@pytest.mark.parametrize("used", [False, True])
def test_a_resumed_copy_gives_away_only_a_folder_that_was_empty(railyard: Railyard, tree: Path,
                                                                out: Path, used: bool) -> None:
    make_tree(out, {"mine": b"mine"} if used else {}).chmod(tree.stat().st_mode & 0o7777)
    doomed = traced(railyard, "/dev/null", "-e", "inject=linkat:signal=SIGKILL")
    doomed("cp", "-a", tree, out, code=-signal.SIGKILL)
    assert railyard.json("cp", "-a", tree, out)["moved_bytes"] < MIB
    assert out.stat().st_uid == (0 if used else OWNER)


def test_folders_are_made_closed_and_before_any_file(railyard: Railyard, tmp_path: Path,
                                                     out: Path) -> None:
    source = make_tree(tmp_path / "source", {f"folder-{number}/file": b"" for number in range(20)})
    railyard.under("strace", "-f", "--seccomp-bpf", "-o", "trace", "-e", "trace=mkdirat,openat")(
        "cp", "-a", source, out)
    before_files = (tmp_path / "trace").read_text().partition("O_EXCL")[0]
    assert re.findall(r'mkdirat\(\d+, "folder-\d+", (\d+)', before_files) == ["0700"] * 20


def test_a_restore_keeps_an_equal_packed_file(railyard: Railyard, small: Path, out: Path) -> None:
    railyard("save", "-a", "--pack", small, "box")
    railyard("restore", "-a", "box", out)
    before = {path: path.lstat().st_ino for path in out.rglob("*") if not path.is_symlink()}
    # The links that stage the equal files are there by the time that the renames fail.
    refusing(railyard, "renameat,renameat2", "EIO")("restore", "-a", "box", out, code=None)
    railyard("restore", "-a", "box", out)
    assert {path: path.lstat().st_ino for path in before} == before


def test_unreadable_attributes_fail_one_file_and_only_with_it(railyard: Railyard, tmp_path: Path,
                                                              out: Path) -> None:
    source = make_tree(tmp_path / "source", {"bad": b"bad", "good": b"good"})
    failing = refusing(railyard, "listxattr", "E2BIG").under("-P", source / "bad")
    failing("save", source, "box")
    said = failing("cp", "-a", source, out, code=None)
    assert said.code != Exit.OK and str(source / "bad") in said.stderr
    assert os.listdir(out) == ["good"]


@as_root
def test_a_rerun_as_another_user_misses_no_attribute(railyard: Railyard, tmp_path: Path,
                                                     out: Path) -> None:
    source = make_tree(tmp_path / "source", {"tagged": b"tagged"})
    os.setxattr(source / "tagged", "user.note", b"note")
    (source / "tagged").chmod(0o444)
    os.chown(source / "tagged", OWNER, -1)
    limited = railyard.under("setpriv", "--bounding-set=-chown,-dac_override")
    for _ in range(2):
        (line,) = notices(limited, "cp", "-a", source, out)
        assert line.startswith("cannot keep owners")


def test_a_source_with_only_a_symbolic_link_deletes_nothing(railyard: Railyard, tmp_path: Path,
                                                            out: Path) -> None:
    (tmp_path / "source").mkdir()
    (tmp_path / "source/latest").symlink_to("away")
    make_tree(out, {"precious": b"bytes"})
    said = railyard("cp", "-a", "--delete", tmp_path / "source", out, code=None)
    assert said.code != Exit.OK and "holds no file to copy" in said.stderr
    assert (out / "precious").read_bytes() == b"bytes"


def test_plain_objects_hold_none_of_it(railyard: Railyard, s3: Place, tmp_path: Path) -> None:
    source = make_tree(tmp_path / "source", {"one": b"bytes"})
    (source / "two").hardlink_to(source / "one")
    (line,) = notices(railyard, "cp", "-a", source, s3 / "")
    assert line.startswith("--archive keeps nothing here") and "save --archive" in line
    assert s3.contents() == {"one": b"bytes", "two": b"bytes"}
    assert notices(railyard, "cp", "-a", s3 / "", "back") == []
    assert (tmp_path / "back/one").stat().st_mode == (source / "one").stat().st_mode
