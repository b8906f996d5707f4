"""Containers through fsspec."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.needs import need
from harness.places import Place
from harness.python import Python
from harness.trees import make_tree


@pytest.fixture(autouse=True)
def with_fsspec() -> None:
    need(bool(find_spec("fsspec")), "fsspec")


def test_files_by_url(python: Python, s3: Place) -> None:
    need(bool(find_spec("h5py")), "h5py")
    python("""
        import fsspec, h5py, multiprocessing, railyard.fsspec
        root = args[0] + ":"
        with fsspec.open(f"railyard://{root}/a/b.h5", "w+b") as file, h5py.File(file, "w") as data:
            data["squares"] = [n * n for n in range(1000)]
        with fsspec.open(f"railyard://{root}/a/b.h5") as file, h5py.File(file) as data:
            assert data["squares"][999] == 999**2
        tree = fsspec.filesystem("railyard")
        tree.pipe(f"{root}/c", b"text")
        tree.mv(f"{root}/c", f"{root}/a/c")
        tree.copy(f"{root}/a/c", f"{root}/d")
        assert tree.find(root) == [f"{root}/a/b.h5", f"{root}/a/c", f"{root}/d"]
        assert tree.glob(f"{root}/*/*.h5") == [f"{root}/a/b.h5"]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(tree.cat_file, [f"{root}/a/c", f"{root}/d"]) == [b"text"] * 2
        tree.rm(f"{root}/a", recursive=True)
        assert tree.ls(root, detail=False) == [f"{root}/d"]
        assert tree.cat_file(f"{root}/d", -3, -1) == b"ex"
        assert abs(tree.modified(f"{root}/d").timestamp() - tree.info(f"{root}/d")["mtime"]) < 1
        assert not tree.exists(args[0] + "2:/d")
        with raises(IsADirectoryError, "CONTAINER:/PATH"):
            tree.open(args[0] + "2/d", "wb")
    """, s3 / "box")
    assert s3.paths("box2") == []


def test_it_reports_a_missing_bucket(python: Python, s3: Place) -> None:
    python("""
        import fsspec, railyard.fsspec
        tree = fsspec.filesystem("railyard")
        tree.pipe("box:/d/a", b"kept")
        for call in (tree.copy, tree.mv):
            with raises(FileNotFoundError, "bucket"):
                call("box:/d", "s3://no-such-bucket/box:/d", recursive=True)
        assert tree.cat_file("box:/d/a") == b"kept"
    """)


def test_it_loses_no_file_to_itself(python: Python) -> None:
    python("""
        import fsspec, railyard.fsspec, shutil
        tree = fsspec.filesystem("railyard")
        tree.pipe({"box:/d/a": b"a", "box:/d/e/b": b"b"})
        os.symlink("box", "link")
        for same in ("box:/d//a", "box:/d/e/../a", "link:/d/a", f"file://{os.getcwd()}/box:/d/a"):
            with raises(shutil.SameFileError):
                tree.cp_file("box:/d/a", same)
            tree.mv("box:/d/a", same)
        for source in ("box:/d", "box:/d/*"):
            with raises(OSError, "into itself"):
                tree.mv(source, "box:/d/e", recursive=True)
        assert tree.cat(tree.find("box:")) == {"box:/d/a": b"a", "box:/d/e/b": b"b"}
        tree.mv("box:/d", "other:/d", recursive=True)
        assert (tree.find("box:"), tree.cat_file("other:/d/e/b")) == ([], b"b")
    """)


@pytest.mark.parametrize("names, call", [
    (["p/a/x", "p/a/a/y"], 'mv("box:/p/a", "box:/p", recursive=True)'),
    (["p/a/x", "p/a/a/x"], 'mv("box:/p/a", "box:/p/", recursive=True)'),
    (["a/x", "a/b/x"], 'copy("box:/a/", "box:/a/b/", recursive=True)'),
    (["a", "b"], 'mv(["box:/a", "box:/b"], ["box:/b", "box:/c"])'),
    (["a", "b"], 'mv(["box:/a", "box:/b"], ["box:/c", "box:/c"])'),
])
def test_what_would_overwrite_its_own_files_is_refused(python: Python, names: list[str],
                                                       call: str) -> None:
    python(f"""
        import fsspec, railyard.fsspec
        tree = fsspec.filesystem("railyard")
        files = {{"box:/" + name: name.encode() for name in args}}
        tree.pipe(files)
        with raises(OSError):
            tree.{call}
        assert tree.cat(tree.find("box:")) == files
    """, *names)


def test_files_go_where_they_are_sent(python: Python) -> None:
    python("""
        import fsspec, railyard.fsspec
        tree = fsspec.filesystem("railyard")
        for name in "ab":
            Path(name).write_text(name)
        tree.put(["b", "a"], ["box:/1", "box:/2"])
        tree.copy(["box:/2", "box:/1"], ["box:/3", "box:/4"])
        tree.mv(["box:/4", "box:/3"], ["box:/5", "box:/6"])
        tree.get(["box:/6", "box:/5"], ["7", "8"])
        assert (Path("7").read_text(), Path("8").read_text()) == ("a", "b")
        for name in "1256":
            tree.mv(f"box:/{name}", "box:/new/")
        assert tree.cat(tree.find("box:")) == {
            "box:/new/1": b"b", "box:/new/2": b"a", "box:/new/5": b"b", "box:/new/6": b"a"}
        tree.pipe({"up:/d/x": b"x", "up:/d/d/y": b"y"})
        tree.mv("up:/d/*", "up:/", recursive=True)
        assert tree.cat(tree.find("up:")) == {"up:/x": b"x", "up:/d/y": b"y"}
    """)


def test_a_folder_that_cannot_be_listed_is_not_taken_for_empty(
        railyard: Railyard, python: Python, tmp_path: Path) -> None:
    make_tree(tmp_path / "in", {"d/a": b"a", "d/z": b"z",
                                **{f"d/many/{number:0200}": b"" for number in range(3000)}})
    railyard("save", "in", "box", "--pack")
    for shard in (tmp_path / "box").rglob("tree-*"):
        shard.rename(tmp_path / "aside")
        if railyard("ls", "--newest", "box/d", code=None).code == Exit.OK:
            break
        (tmp_path / "aside").rename(shard)
    python("""
        import fsspec, railyard.fsspec
        tree = fsspec.filesystem("railyard")
        assert tree.ls("box:/d", detail=False) == ["box:/d/a", "box:/d/many", "box:/d/z"]
        for call, target in ((tree.copy, "other:/d"), (tree.mv, "other:/d"), (tree.get, "out")):
            with raises(OSError, "is damaged"):
                call("box:/d", target, recursive=True)
        with raises(OSError, "is damaged"):
            all(tree.exists(f"box:/d/many/{number:0200}") for number in range(3000))
        assert tree.isfile("box:/d/a") and not tree.exists("box:/d/a/b")
    """)
