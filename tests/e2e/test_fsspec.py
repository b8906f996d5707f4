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
    (["p/a/x", "p/a/a/x"], 'mv("box:/p/a/", "box:/p/", recursive=True)'),
    (["a/x", "a/b/x"], 'copy("box:/a/", "box:/a/b/", recursive=True)'),
    (["a", "b"], 'mv(["box:/a", "box:/b"], ["box:/b", "box:/c"])'),
    (["a", "b"], 'mv(["box:/a", "box:/b"], ["box:/c", "box:/c"])'),
    (["a/x", "b/x"], 'get(["box:/a/x", "box:/b/x"], "out/")'),
    (["a/x"], 'mv("box:/a", "other:/a")'),
    (["a"], 'mv(["box:/a", "box:/missing"], "box:/d/", recursive=True)'),
])
def test_what_would_lose_or_skip_a_file_is_refused(python: Python, names: list[str],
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


@pytest.mark.parametrize("source, target, options, expected", [
    ("d/w[1]", "new", "", {"new": "d/w[1]"}),
    ("d/w[1]", "old", "", {"old/w[1]": "d/w[1]"}),
    ("d/w[0-9]", "new", "", {"new/w1": "d/w1"}),
    ("d/*", "new", "", {"new/w1": "d/w1", "new/w[1]": "d/w[1]"}),
    ("d/s[1]", "new", "recursive=True", {"new/x": "d/s[1]/x", "new/t/x": "d/s[1]/t/x"}),
    ("d/s[1]", "old", "recursive=True, maxdepth=1", {"old/s[1]/x": "d/s[1]/x"}),
    ("d/s[1]/", "old", "recursive=True, maxdepth=1", {"old/x": "d/s[1]/x"}),
    ("d/s*", "new", "recursive=True, maxdepth=1", {"new/s[1]/x": "d/s[1]/x", "new/s1/x": "d/s1/x"}),
])
def test_copy_get_and_put_agree(python: Python, source: str, target: str, options: str,
                                expected: dict[str, str]) -> None:
    python(f"""
        import fsspec, railyard.fsspec
        tree, local = fsspec.filesystem("railyard"), fsspec.filesystem("file", auto_mkdir=True)
        here = os.getcwd()
        for name in ("d/w1", "d/w[1]", "d/s1/x", "d/s[1]/x", "d/s[1]/t/x"):
            tree.pipe("box:/" + name, name.encode())
            local.pipe(here + "/in/" + name, name.encode())
        for call, origin, files, root in ((tree.copy, "box:", tree, "copied:"),
                                          (tree.put, here + "/in", tree, "put:"),
                                          (tree.get, "box:", local, here + "/got")):
            files.makedirs(root + "/old")
            call(origin + "/{source}", Path(root, "{target}"), {options})
            assert {{name.removeprefix(root + "/"): files.cat_file(name).decode()
                    for name in files.find(root)}} == {expected}, call
    """)


def test_names_and_versions_mean_what_they_say(python: Python) -> None:
    python("""
        import fsspec, railyard.fsspec
        tree = fsspec.filesystem("railyard")
        tree.pipe({"box:/w1": b"plain", "box:/w[1]": b"odd", "box:/w[2]": b"", "box:/w2": b""})
        tree.rm("box:/w[2]")
        tree.mv(("box:/w[1]", "box:/w1"), ("box:/a", Path("box:/b")))
        assert tree.cat(tree.find("box:")) == {"box:/a": b"odd", "box:/b": b"plain", "box:/w2": b""}
        Path("kept").write_text("kept")
        with raises(FileNotFoundError):
            tree.get_file("box:/missing", "kept")
        with raises(ValueError, "version"):
            tree.get("box:/a", "kept", version="one")
        with raises(ValueError, "version"):
            tree.cat_file("box:/a", version="one")
        assert Path("kept").read_text() == "kept"
        tree.rm("box:", recursive=True)
        assert tree.ls("box:") == []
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
            tree.find("box:/d")
        with raises(OSError, "is damaged"):
            all(tree.exists(f"box:/d/many/{number:0200}") for number in range(3000))
        assert tree.isfile("box:/d/a") and not tree.exists("box:/d/a/b")
    """)
