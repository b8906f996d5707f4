"""Containers and plain files through fsspec."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.gateway import Gateway
from harness.mounting import Mounter
from harness.needs import need
from harness.places import Place
from harness.python import Python
from harness.torch_jobs import with_torch
from harness.trees import make_tree


@pytest.fixture
def python(railyard: Railyard) -> Python:
    """It has a current fsspec."""
    return with_torch(Python.beside(railyard))


@pytest.mark.parametrize("kind", ["container", "folder", "prefix"])
@pytest.mark.parametrize("part, least", [
    ("AbstractCopy", 45), ("AbstractGet", 45), ("AbstractPut", 45),
    ("not (AbstractCopy or AbstractGet or AbstractPut)", 2)], ids=["copy", "get", "put", "other"])
def test_fsspec_s_own_suite(python: Python, s3: Place, tmp_path: Path, kind: str, part: str,
                            least: int) -> None:
    root = {"container": "box:", "folder": tmp_path / "plain", "prefix": s3 / "plain"}[kind]
    suite = Path(__file__).with_name("fsspec_suite") / "abstract.py"
    result = python.command.with_env(SUITE_ROOT=str(root))(
        "-m", "pytest", "-q", "-c", "/dev/null", "--noconftest", "-p", "no:cacheprovider",
        "--rootdir", tmp_path, "--basetemp", tmp_path / "local", "-k", part, suite)
    assert int(re.findall(r"(\d+) passed", result.stdout.decode())[-1]) >= least


def test_files_by_url_with_the_system_s_older_fsspec(railyard: Railyard, s3: Place) -> None:
    need(bool(find_spec("fsspec") and find_spec("h5py")), "fsspec and h5py")
    Python.beside(railyard)("""
        import fsspec, h5py, multiprocessing, railyard.fsspec
        root = args[0] + ":"
        with fsspec.open(f"railyard://{root}/a/b.h5", "w+b") as file, h5py.File(file, "w") as data:
            data["squares"] = [n * n for n in range(1000)]
        with fsspec.open(f"railyard://{root}/a/b.h5") as file, h5py.File(file) as data:
            assert data["squares"][999] == 999**2
        tree = fsspec.filesystem("railyard")
        tree.pipe(f"{root}/c", b"text")
        tree.mv(f"{root}/c", f"{root}/a/c")
        tree.cp_file(f"{root}/a/c", f"{root}/d")
        if fsspec.__version__ < "2024":
            with raises(ImportError, "upgrade"):
                tree.copy(f"{root}/a/c", f"{root}/e")
        assert tree.find(root) == [f"{root}/a/b.h5", f"{root}/a/c", f"{root}/d"]
        assert tree.glob(f"{root}/*/*.h5") == [f"{root}/a/b.h5"]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(tree.cat_file, [f"{root}/a/c", f"{root}/d"]) == [b"text"] * 2
        tree.rm(f"{root}/a", recursive=True)
        assert tree.ls(root, detail=False) == [f"{root}/d"]
        assert tree.cat_file(f"{root}/d", -3, -1) == b"ex"
        assert abs(tree.modified(f"{root}/d").timestamp() - tree.info(f"{root}/d")["mtime"]) < 1
        assert not tree.exists(args[0] + "2:/d")
        with raises(IsADirectoryError):
            tree.open(root, "wb")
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
    ("d/s*", "new", "recursive=True, maxdepth=2", {"new/s[1]/x": "d/s[1]/x", "new/s1/x": "d/s1/x"}),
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


def test_a_transaction_is_one_commit_or_nothing(python: Python) -> None:
    python("""
        import fsspec, railyard.fsspec
        tree = fsspec.filesystem("railyard")
        def records(): return len(os.listdir("box/.railyard/log"))
        def seen():
            other = fsspec.filesystem("railyard", skip_instance_cache=True)
            return other.cat(other.find("box:"))
        tree.pipe(old := {"box:/gone": b"1", "box:/moved": b"2", "box:/over": b"old and long"})
        def change():
            tree.pipe({"box:/d/new": b"3", "box:/over": b"new"})
            tree.rm("box:/gone")
            tree.mv("box:/moved", "box:/e/moved")
            with raises(KeyError), tree.open("box:/failed", "wb") as file:
                file.write(bytes(5 << 20))
                raise KeyError
            assert tree.cat_file("box:/over") == b"new" and seen() == old
            return tree.open("box:/unclosed", "wb")

        with raises(KeyError), tree.transaction:
            unclosed = change()
            raise KeyError
        with raises(OSError, "one container"), tree.transaction:
            unclosed = change()
            tree.pipe("other:/a", b"")
        with raises(OSError, "inner"), tree.transaction:
            unclosed = change()
            with raises(KeyError), tree.transaction:
                raise KeyError
        with raises(OSError, "still open"), tree.transaction:
            unclosed = change()
        with raises(OSError, "discarded"), tree.transaction:
            change().discard()
        with raises(KeyError), tree.transaction:
            change().commit()
            raise KeyError
        assert seen() == old == tree.cat(tree.find("box:")) and not os.path.exists("other")

        before = records()
        with tree.transaction:
            with change() as file:
                file.write(b"4")
        assert records() == before + 1
        assert seen() == tree.cat(tree.find("box:")) == {
            "box:/d/new": b"3", "box:/e/moved": b"2", "box:/over": b"new", "box:/unclosed": b"4"}
    """)


def test_a_transaction_that_conflicts_commits_nothing(python: Python) -> None:
    python("""
        import fsspec, railyard.fsspec
        tree, other = (fsspec.filesystem("railyard", skip_instance_cache=True) for _ in range(2))
        tree.pipe("box:/a", b"a")
        for own, others in [
                (lambda: tree.mv("box:/a", "box:/b"), lambda: other.rm("box:/a")),
                (lambda: tree.pipe_file("box:/lock", b"1", mode="create"),
                 lambda: other.pipe("box:/lock", b"2")),
                (lambda: tree.pipe("box:/x", b"1"), lambda: other.pipe("box:/x/y", b"2"))]:
            with raises(OSError, "nothing is committed"), tree.transaction:
                own(), tree.pipe("box:/done", b""), others()
        with tree.transaction:
            tree.pipe("box:/own", b"1"), other.pipe("box:/others", b"2")
        assert tree.cat(tree.find("box:")) == {
            "box:/lock": b"2", "box:/x/y": b"2", "box:/own": b"1", "box:/others": b"2"}

        with raises(KeyError), tree.transaction:
            tree.get("box:/own", "download"), tree.copy("box:/own", "copy")
            raise KeyError
        assert os.path.exists("download") and not os.path.exists("copy")
    """)


def test_no_move_or_copy_loses_what_a_link_leads_to(python: Python) -> None:
    python("""
        import fsspec, railyard.fsspec
        tree = fsspec.filesystem("railyard")
        tree.pipe({"real/a": b"a", "top/b": b"b"})
        os.symlink("../real", "top/link")
        for call, source in [(tree.mv, "top/link"), (tree.mv, "top"), (tree.copy, "top")]:
            with raises(OSError, "link"):
                call(source, "new", recursive=True)
        assert os.listdir("top/link") == ["a"] and not os.path.exists("new")
    """)


def test_no_file_is_moved_onto_itself_through_a_mount(python: Python, railyard: Railyard,
                                                      mount: Mounter, small: Path) -> None:
    railyard("save", small, "box")
    python(f"""
        import fsspec, railyard.fsspec, shutil
        tree = fsspec.filesystem("railyard")
        with raises(shutil.SameFileError, "a source too"):
            tree.mv("{mount("box")}/meta/config", "box:/meta/config")
        assert tree.exists("box:/meta/config")
    """)


def test_an_empty_name_removes_no_parent(python: Python) -> None:
    python("""
        import fsspec, railyard.fsspec
        tree = fsspec.filesystem("railyard")
        for runs in ("runs", "box:/runs"):
            tree.pipe(f"{runs}/1/a", b"a")
            for path in (f"{runs}//", f"{runs}//*", "s3://absent/"):
                with raises(ValueError, "seems to be missing"):
                    tree.rm(path, recursive=True)
            assert tree.cat(f"{runs}/1/a") == b"a"
    """)


def test_one_plain_file_can_wait_for_its_commit(python: Python, s3: Place) -> None:
    python("""
        import fsspec, railyard.fsspec
        tree, root = fsspec.filesystem("railyard"), args[0]
        with tree.transaction:
            with tree.open(root + "/a", "wb") as file:
                file.write(b"a")
            assert not tree.exists(root + "/a")
        with raises(OSError, "one plain file"), tree.transaction:
            tree.pipe({root + "/b": b"b", root + "/c": b"c"})
        for place in (root, "box:"):
            for name, end in (("kept", "commit"), ("dropped", "discard")):
                with tree.open(f"{place}/{name}", "wb", autocommit=False) as file:
                    file.write(b"late")
                assert not tree.exists(f"{place}/{name}")
                getattr(file, end)()
        assert tree.cat(tree.find(root)) == {root + "/a": b"a", root + "/kept": b"late"}
        assert tree.find("box:") == ["box:/kept"]
    """, s3 / "plain")


def test_many_files_share_commits(python: Python, s3: Place, gateway: Gateway) -> None:
    python.via(gateway)("""
        import fsspec, railyard.fsspec
        tree = fsspec.filesystem("railyard", use_listings_cache=False, auto_mkdir=True)
        files = {f"{args[0]}:/d{n % 3}/{n}": str(n).encode() * 50 for n in range(200)}
        tree.pipe(files)
        assert tree.cat(list(files)) == files
        assert tree.cat_ranges(list(files), 1, -1) == [each[1:-1] for each in files.values()]
        assert list(tree.cat([*files, args[0] + ":/no"], on_error="omit")) == sorted(files)
        tree.rm(args[0] + ":/d*", recursive=True)
        assert tree.ls(args[0] + ":") == []
    """, s3 / "box")
    commits = gateway.requests(lambda each: each.method == "PUT" and "/log/" in each.path)
    assert len(commits) < 100


def test_zarr_pandas_and_numpy(python: Python, s3: Place) -> None:
    python("""
        import fsspec, numpy, pandas, pyarrow.dataset, railyard.fsspec, zarr
        values = numpy.arange(40_000.).reshape(200, 200)
        frame = pandas.DataFrame({"key": numpy.arange(1000) % 20, "value": numpy.arange(1000.)})
        for root in ("railyard://" + each for each in args):
            for name, shards in (("plain", None), ("sharded", (100, 100))):
                array = zarr.open_group(root + "/z", mode="a").create_array(
                    name, shape=values.shape, chunks=(50, 50), shards=shards, dtype="f8")
                array[:150] = values[:150]
                again = zarr.open(f"{root}/z/{name}", mode="r")
                assert (again[40:150, 7] == values[40:150, 7]).all() and not again[150:].any()
            assert sorted(zarr.open_group(root + "/z", mode="r")) == ["plain", "sharded"]
            assert list(zarr.open_group(root + "/z", mode="w")) == []

            frame.to_csv(root + "/t.csv.gz", index=False)
            assert pandas.read_csv(root + "/t.csv.gz").equals(frame)
            frame.to_parquet(root + "/t.parquet")
            assert pandas.read_parquet(root + "/t.parquet").equals(frame)
            with fsspec.open(root + "/opened.parquet", "wb") as file:
                frame.to_parquet(file)
            assert pandas.read_parquet(root + "/opened.parquet").equals(frame)
            frame.to_parquet(root + "/parts", partition_cols=["key"])
            assert sorted(pandas.read_parquet(root + "/parts")["value"]) == list(frame["value"])

            with fsspec.open(root + "/v.npy", "wb") as file:
                numpy.save(file, values)
            with fsspec.open("simplecache::" + root + "/v.npy") as file:
                assert (numpy.load(file) == values).all()
            with fsspec.open(root + "/v.npz", "wb") as file:
                numpy.savez(file, v=values)
            with fsspec.open(root + "/v.npz") as file:
                assert (numpy.load(file)["v"] == values).all()
    """, s3 / "box" + ":", s3 / "plain")


@pytest.mark.parametrize("end", [":", ""], ids=["container", "prefix"])
def test_one_column_costs_little_more_than_its_bytes(python: Python, s3: Place, gateway: Gateway,
                                                     end: str) -> None:
    url = f"railyard://{s3 / 'box'}{end}/t.parquet"
    [column_bytes] = python("""
        import numpy, pandas, railyard.fsspec
        values = numpy.random.default_rng(1).random((300_000, 10))
        pandas.DataFrame(values, columns=list("abcdefghij")).to_parquet(
            args[0], row_group_size=100_000, use_dictionary=False)
        say(values[:, 0].nbytes)
    """, url)
    python.via(gateway)("""
        import pandas, railyard.fsspec
        assert len(pandas.read_parquet(args[0], columns=["d"])) == 300_000
    """, url)
    assert column_bytes <= gateway.bytes() <= 1.5 * column_bytes


def test_lightning_and_dcp_save_by_url(python: Python, s3: Place) -> None:
    python("""
        import lightning, logging, railyard.fsspec, torch, torch.distributed.checkpoint as dcp
        import warnings
        logging.disable(), warnings.simplefilter("ignore")
        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(2, 1)
            def training_step(self, batch): return self.layer(batch).sum()
            def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.1)
        def sync(): raise AssertionError("os.sync()")
        os.sync = sync

        for root in ("railyard://" + each for each in args):
            saver = lightning.pytorch.callbacks.ModelCheckpoint(root + "/run", save_last=True)
            lightning.Trainer(max_epochs=2, callbacks=[saver], logger=False,
                              enable_progress_bar=False, enable_model_summary=False).fit(
                model := Model(), torch.utils.data.DataLoader(torch.ones(4, 2)))
            for path in (saver.best_model_path, root + "/run/last.ckpt"):
                assert Model.load_from_checkpoint(path).layer.weight.equal(model.layer.weight)

            for step in (1., 2.):
                dcp.save({"w": torch.full((300, 300), step)}, checkpoint_id=root + "/step")
                dcp.load(state := {"w": torch.zeros(300, 300)}, checkpoint_id=root + "/step")
                assert (state["w"] == step).all()
    """, s3 / "box" + ":", s3 / "plain")
