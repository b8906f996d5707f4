"""cp, ls, cat and rm."""

import os
import stat
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.gateway import Gateway
from harness.messages import is_listing
from harness.places import Folder, Place, Prefix
from harness.trees import (contents, flip_bit, make_awkward_tree, make_plain_tree, make_tree,
                           noise, snapshot, totals)
from lab.testbed import BUCKET

FILES = {"top/a": b"1", "top/b.x": b"22", "top/b/c": b"333", "top/b/d/e": b"", "topmost": b"55555"}


def test_a_tree_goes_into_through_and_out_of_a_store(
        railyard: Railyard, store: Place, tmp_path: Path, out: Path) -> None:
    source = make_plain_tree(tmp_path / "source")
    hops = [str(source), store / "first", store / "second", str(out)]
    for here, there in zip(hops, hops[1:]):
        report = railyard.json("cp", "-r", here, there)
        assert (report["files"], report["bytes"]) == totals(source)
    assert contents(out) == contents(source)
    assert store.paths() == [f"{hop}/{path}" for hop in ("first", "second")
                             for path in Folder(source).paths()]
    assert store.read("second/in-parts") == (source / "in-parts").read_bytes()


def test_between_folders_cp_keeps_modes_times_and_links(
        railyard: Railyard, tmp_path: Path, out: Path) -> None:
    source = make_awkward_tree(tmp_path / "source")
    for _ in range(2):
        railyard("cp", "-r", source, out)
        assert snapshot(out) == snapshot(source)


def test_to_s3_cp_follows_links_and_leaves_out_dangling_ones(
        railyard: Railyard, s3: Prefix, small: Path) -> None:
    (small / "to-file").symlink_to("meta/config")
    (small / "to-folder").symlink_to("meta")
    (small / "dangling").symlink_to("nowhere")
    assert "dangling" in railyard("cp", "-r", small, s3 / "").stderr
    assert s3.paths() == ["meta/config", "to-file", "to-folder/config", "weights"]
    assert s3.read("to-file") == b"{}"


@pytest.mark.parametrize("command", [["cp", "-r"], ["save"]])
def test_special_files_are_left_out_with_a_warning(
        railyard: Railyard, small: Path, out: Path, command: list[str]) -> None:
    os.mkfifo(small / "a-fifo")
    os.mknod(small / "a-socket", stat.S_IFSOCK)
    warnings = railyard(*command, small, out).stderr
    assert "a-fifo" in warnings and "a-socket" in warnings
    assert not list(out.rglob("a-*")) and len(list(out.rglob("weights"))) == 1


def test_where_files_land(railyard: Railyard, store: Place, small: Path) -> None:
    config = small / "meta/config"
    railyard("cp", config, store / "renamed")
    railyard("cp", config, store / "slash/")
    railyard("cp", small / "weights", store / "slash")
    railyard("cp", "-r", small / "weights", small / "meta", store / "several")
    for source in (f"{small}/meta", f"{small}/meta/"):
        railyard("cp", "-r", source, store / "tree")
    assert store.paths() == ["renamed", "several/meta/config", "several/weights", "slash/config",
                             "slash/weights", "tree/config"]


def test_a_prefix_is_a_folder_not_a_start_of_names(railyard: Railyard, store: Place,
                                                   out: Path) -> None:
    store.fill(FILES)
    railyard("cp", "-r", store / "top", out)
    assert Folder(out).paths() == ["a", "b.x", "b/c", "b/d/e"]


def test_cp_never_skips_by_size_and_time(railyard: Railyard, store: Place, small: Path,
                                         out: Path) -> None:
    weights = small / "weights"
    before = weights.stat()
    for content in (weights.read_bytes(), flip_bit(weights.read_bytes())):
        weights.write_bytes(content)
        os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
        railyard("cp", "-r", small, store / "copy")
        railyard("cp", "-r", store / "copy", out)
        assert store.read("copy/weights") == (out / "weights").read_bytes() == content


def test_cp_overwrites_by_rename(railyard: Railyard, small: Path, tmp_path: Path) -> None:
    make_tree(tmp_path, {"target": b"old"})
    with open(tmp_path / "target", "rb") as reader:
        railyard("cp", small / "weights", "target")
        assert reader.read() == b"old"
    assert (tmp_path / "target").read_bytes() == (small / "weights").read_bytes()


@pytest.mark.parametrize("command", ["cp -r", "cp", "ls", "ls -r", "cat", "rm", "rm -r"])
def test_what_does_not_exist_is_an_error(railyard: Railyard, store: Place, out: Path,
                                         command: str) -> None:
    store.write("absent-not", b"shares the first letters")
    destination = [out] if command.startswith("cp") else []
    message = railyard.fails(Exit.NOT_FOUND, *command.split(), store / "absent", *destination)
    assert store / "absent" in message
    assert not out.exists() and store.paths() == ["absent-not"]


def test_a_folder_needs_r(railyard: Railyard, store: Place, out: Path) -> None:
    store.fill(FILES)
    assert "-r" in railyard.fails(Exit.INVALID, "cp", store / "top", out)
    assert "-r" in railyard.fails(Exit.INVALID, "rm", store / "top")
    assert store.contents() == FILES


def test_a_folder_is_not_copied_into_itself(railyard: Railyard, small: Path) -> None:
    before = contents(small)
    assert str(small) in railyard.fails(Exit.INVALID, "cp", "-r", small, small / "meta/copy")
    assert contents(small) == before


def test_two_sources_of_one_name_are_refused(railyard: Railyard, tmp_path: Path, out: Path) -> None:
    make_tree(tmp_path, {"a/twin": b"a", "b/twin": b"b"})
    result = railyard("cp", "a/twin", "b/twin", f"{out}/", code=None)
    assert result.code in (Exit.INVALID, Exit.CONFLICT) and "twin" in result.message
    assert contents(out) == {}


def test_folder_markers_of_other_tools_become_folders(railyard: Railyard, each_s3: Prefix,
                                                      out: Path) -> None:
    each_s3.fill({"top/": b"", "top/hollow/": b"", "top/full/": b"", "top/full/file": b"x"})
    railyard("cp", "-r", each_s3 / "top", out)
    assert sorted(contents(out)) == ["full", "full/file", "hollow"]
    railyard("rm", "-r", each_s3 / "top")
    assert each_s3.paths() == []


def test_ls(railyard: Railyard, store: Place) -> None:
    def listed(*words: str) -> list[tuple[str, str, int]]:
        return [(e["path"], e["type"], e["bytes"]) for e in railyard.json("ls", *words)]

    store.fill(FILES)
    assert listed(store / "top") == listed(store / "top/")
    assert sorted(listed(store / "top")) == [("a", "file", 1), ("b", "folder", 0),
                                             ("b.x", "file", 2)]
    assert [(path, size) for path, kind, size in listed("-r", store / "top") if kind == "file"] == [
        ("a", 1), ("b.x", 2), ("b/c", 3), ("b/d/e", 0)]
    assert listed(store / "topmost") == [("topmost", "file", 5)]
    lines = railyard("ls", store / "top/b").text.splitlines()
    assert [line.split()[1:] for line in lines] == [["3", "c"], ["-", "d/"]]


def test_ls_of_links_times_and_an_empty_folder(railyard: Railyard, out: Path) -> None:
    assert railyard.json("ls", make_tree(out, {})) == []
    (out / "link").symlink_to("elsewhere")
    os.utime(out / "link", (0, 86_400), follow_symlinks=False)
    (entry,) = railyard.json("ls", out)
    assert (entry["type"], entry["target"]) == ("link", "elsewhere")
    line = railyard.with_env(TZ="EST5")("ls", out).text
    assert line.split() == ["1970-01-02T00:00:00Z", "-", "link", "->", "elsewhere"]


def test_more_objects_than_a_page_holds(railyard: Railyard, each_s3: Prefix, gateway: Gateway,
                                        tmp_path: Path) -> None:
    names = [f"{i:04} +&" for i in range(1005)]
    railyard("cp", "-r", make_tree(tmp_path / "many", dict.fromkeys(names, b"")), each_s3 / "")
    assert [entry["path"] for entry in railyard.via(gateway).json("ls", each_s3 / "")] == names
    assert len(gateway.requests(is_listing)) >= 2
    assert railyard.json("rm", "-r", each_s3 / "")["files"] == len(names)
    assert each_s3.paths() == []


def test_cat_joins_files_in_order(railyard: Railyard, store: Place) -> None:
    files = {"z": b"first", "big": noise(23_000_001), "empty": b"", "a": b"last"}
    store.fill(files)
    result = railyard("cat", "--memory", "8MiB", *(store / name for name in files))
    assert result.stdout == b"".join(files.values())
    assert railyard("cat", store / "z", store / "gone", code=Exit.NOT_FOUND).stdout == b"first"


def test_rm(railyard: Railyard, store: Place) -> None:
    store.fill(FILES)
    doomed = railyard.json("rm", "-r", "--dry-run", store / "top/b")
    assert sorted(entry["path"] for entry in doomed if entry["type"] == "file") == ["c", "d/e"]
    text = railyard("rm", "-r", "--dry-run", store / "top/b").text
    assert "d/e\n" in text and text.endswith("would remove 2 files, 3 B\n")
    assert store.contents() == FILES

    report = railyard.json("rm", store / "top/a", store / "top/b.x")
    assert (report["files"], report["bytes"]) == (2, 3)
    railyard("rm", "-r", store / "top")
    assert store.paths() == ["topmost"]


def test_rm_removes_a_link_and_not_its_target(railyard: Railyard, small: Path, out: Path) -> None:
    before = contents(small)
    make_tree(out / "folder", {})
    for link in (out / "link", out / "folder/link"):
        link.symlink_to(small)
    railyard("rm", "-r", out / "link", out / "folder")
    assert contents(out) == {} and contents(small) == before


@pytest.mark.parametrize("doubled", ["{bucket}//{prefix}/top", "{bucket}/{prefix}/top//"])
def test_rm_refuses_a_doubled_slash(railyard: Railyard, s3: Prefix, doubled: str) -> None:
    s3.fill(FILES)
    location = doubled.format(bucket=f"s3://{BUCKET}", prefix=s3.prefix)
    assert "slash" in railyard.fails(Exit.INVALID, "rm", "-r", location)
    assert s3.contents() == FILES


def test_an_empty_folder_of_another_tool_is_listed_and_removed(railyard: Railyard,
                                                               each_s3: Prefix) -> None:
    each_s3.fill({"empty/": b"", "other": b"1"})
    assert railyard.json("ls", each_s3 / "empty") == []
    railyard("rm", "-r", each_s3 / "empty")
    assert each_s3.paths() == ["other"]


def test_a_key_may_hold_control_characters(railyard: Railyard, each_s3: Prefix, tmp_path: Path,
                                           out: Path) -> None:
    source = make_tree(tmp_path / "source", {"it\u00e2\u0080\u0099s": b"1", "bell\a": b"2"})
    railyard("cp", "-r", source, each_s3 / "to")
    railyard("cp", "-r", each_s3 / "to", out)
    assert contents(out) == contents(source)


@pytest.mark.parametrize("taken", ["copy", "copy/meta"])
def test_an_object_where_a_folder_must_go_is_refused(railyard: Railyard, s3: Prefix, small: Path,
                                                     taken: str) -> None:
    s3.write(taken, b"in the way")
    assert taken in railyard.fails(Exit.CONFLICT, "cp", "-r", small, s3 / "copy")
    assert s3.read(taken) == b"in the way"
    assert s3.paths() == ([taken] if taken == "copy" else [taken, "copy/weights"])


def test_a_copy_never_overwrites_its_own_source(railyard: Railyard, tmp_path: Path) -> None:
    files = {"n/x": b"outer", "n/n/x": b"inner"}
    folder = Folder(tmp_path / "top")
    folder.fill(files)
    assert "overwrite" in railyard.fails(Exit.INVALID, "cp", "-r", folder / "n", folder.root)
    assert folder.contents() == files
