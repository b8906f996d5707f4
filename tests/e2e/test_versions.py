"""save, restore, versions and verify, on every store, when nothing goes wrong."""

import json
import os
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.places import Folder, Place
from harness.trees import (MIB, contents, flip_bit, make_awkward_tree, make_tree, noise, snapshot,
                           totals)


def test_an_awkward_tree_comes_back_exactly(
        railyard: Railyard, store: Place, tmp_path: Path, out: Path) -> None:
    source = make_awkward_tree(tmp_path / "source")
    saved = railyard.json("save", source, store / "box")
    restored = railyard.json("restore", store / "box", out)
    assert snapshot(out) == snapshot(source)
    verified = railyard.json("verify", store / "box")
    assert (verified["versions"], verified["damage"]) == ([saved["version"]], [])
    for report in (saved, restored, verified):
        assert (report["files"], report["bytes"]) == totals(source)

    railyard("restore", store / "box", out)
    assert snapshot(out) == snapshot(source)


def test_an_empty_folder_is_a_version(railyard: Railyard, store: Place, tmp_path: Path,
                                      out: Path) -> None:
    railyard("save", make_tree(tmp_path / "empty", {}), store / "box", "--name", "nothing",
             "--allow-empty")
    assert railyard.json("restore", store / "box", out)["version"] == "nothing"
    assert list(out.iterdir()) == []


def test_a_tree_may_use_railyards_own_names(railyard: Railyard, store: Place, tmp_path: Path,
                                            out: Path) -> None:
    source = make_tree(tmp_path / "source", {".railyard/log/1/record": b"a", ".railyard-x": b"b"})
    railyard("save", source, store / "box")
    railyard("restore", store / "box", out)
    assert contents(out) == contents(source)


def test_other_tools_can_read_a_version(railyard: Railyard, store: Place, medium: Path) -> None:
    railyard("save", medium, store / "box", "--name", "step-1")
    assert store.paths("box/step-1/") == ["box/step-1/meta/config", "box/step-1/weights"]
    assert store.read("box/step-1/weights") == (medium / "weights").read_bytes()
    assert store.paths("box/.railyard/work") == []
    header, _ = store.read(store.paths("box/.railyard/log/")[-1]).split(b"\n", 1)
    assert json.loads(header)["format"] == 2


def test_versions_come_oldest_first_and_restore_takes_the_newest(
        railyard: Railyard, store: Place, tmp_path: Path) -> None:
    names = ["step-9", "step-10", "best é"]
    for size, name in enumerate(names, 1):
        railyard("save", make_tree(tmp_path / name, {name: bytes(size)}), store / "box",
                 "--name", name)

    versions = railyard.json("versions", store / "box")
    assert [(v["name"], v["kind"], v["files"], v["bytes"], v["folder"]) for v in versions] == [
        (name, "checkpoint", 1, size, name) for size, name in enumerate(names, 1)]
    age = datetime.now(timezone.utc) - datetime.fromisoformat(versions[0]["committed"])
    assert timedelta(0) <= age < timedelta(minutes=5)
    heading, *rows = railyard("versions", store / "box").text.splitlines()
    assert heading.split()[0] == "NAME" and [row.split("  ")[0] for row in rows] == names

    railyard("restore", store / "box", "newest")
    railyard("restore", store / "box", "named", "--name", "step-10")
    assert contents(tmp_path / "newest") == contents(tmp_path / "best é")
    assert contents(tmp_path / "named") == contents(tmp_path / "step-10")
    assert railyard.json("verify", store / "box")["versions"] == names
    assert railyard.json("verify", store / "box", "--name", "step-9")["versions"] == ["step-9"]


def test_unnamed_versions_get_names_of_their_own(railyard: Railyard, small: Path) -> None:
    first = railyard.json("save", small, "box")["version"]
    (small / "more").write_bytes(b"more")
    second = railyard.json("save", small, "box")["version"]
    assert first.startswith("save-") and first != second
    assert railyard.version_names("box") == [first, second]


def test_a_name_is_taken_unless_by_this_transfer_or_with_replace(
        railyard: Railyard, store: Place, small: Path, out: Path) -> None:
    save = ("save", str(small), store / "box", "--name", "latest")
    railyard(*save)
    assert railyard.json(*save)["moved_bytes"] == 0
    assert railyard.version_names(store / "box") == ["latest"]

    original = (small / "weights").read_bytes()
    (small / "weights").write_bytes(flip_bit(original))
    message = railyard.fails(Exit.CONFLICT, *save)
    assert "latest" in message and "--replace" in message
    assert store.read("box/latest/weights") == original

    railyard(*save, "--replace")
    assert railyard.version_names(store / "box") == ["latest"]
    assert store.read("box/latest~2/weights") == flip_bit(original)
    railyard("restore", store / "box", out, "--name", "latest")
    assert contents(out) == contents(small)


@pytest.mark.parametrize("name", ["..", ".", "../escape", "{}/absolute", ".railyard"])
def test_a_name_cannot_leave_the_container(railyard: Railyard, small: Path, tmp_path: Path,
                                           name: str) -> None:
    name = name.format(tmp_path)
    assert name in railyard.fails(Exit.INVALID, "save", small, "box", "--name", name)
    assert os.listdir(tmp_path) == ["small"]


def test_restore_mends_its_own_files_and_leaves_others_alone(
        railyard: Railyard, store: Place, small: Path, out: Path) -> None:
    railyard("save", small, store / "box")
    railyard("restore", store / "box", out)

    before = (out / "weights").stat()
    make_tree(out, {"weights": flip_bit((out / "weights").read_bytes()), "meta/mine": b"mine"})
    os.utime(out / "weights", ns=(before.st_atime_ns, before.st_mtime_ns))
    railyard("restore", store / "box", out)
    assert Folder(out).contents() == {**Folder(small).contents(), "meta/mine": b"mine"}


@pytest.mark.parametrize("globs, expected", [
    (["rank-1"], ["rank-1/a.pt", "rank-1/sub/b.pt"]),
    (["*.json"], ["top.json"]),
    (["rank-[02]/a.pt", "top.json"], ["rank-0/a.pt", "rank-2/a.pt", "top.json"]),
])
def test_include(railyard: Railyard, tmp_path: Path, out: Path, globs: list[str],
                 expected: list[str]) -> None:
    paths = ["rank-0/a.pt", "rank-1/a.pt", "rank-1/sub/b.pt", "rank-10/a.pt", "rank-2/a.pt",
             "top.json"]
    railyard("save", make_tree(tmp_path / "source", {path: b"x" for path in paths}), "box")
    report = railyard.json("restore", "box", out, *(f"--include={glob}" for glob in globs))
    assert Folder(out).paths() == expected and report["files"] == len(expected)


def test_if_exists_succeeds_on_a_first_run(railyard: Railyard, store: Place, small: Path,
                                           out: Path) -> None:
    for command in (["restore", store / "box", str(out)], ["versions", store / "box"],
                    ["verify", store / "box"]):
        assert store / "box" in railyard.fails(Exit.NOT_FOUND, *command)
    assert railyard.json("restore", store / "box", out, "--if-exists")["version"] is None
    assert "nothing to restore" in railyard("restore", store / "box", out, "--if-exists").text
    assert store.paths() == [] and contents(out) == {}

    railyard("save", small, store / "box", "--name", "v1")
    assert "v2" in railyard.fails(Exit.NOT_FOUND, "restore", store / "box", out, "--name", "v2")
    assert railyard.json("restore", store / "box", out, "--if-exists")["version"] == "v1"
    assert "--name v1" in railyard.fails(
        Exit.INVALID, "restore", store / "box/v1", out, "--if-exists")


def test_holes_stay_holes(railyard: Railyard, tmp_path: Path, out: Path) -> None:
    source = make_tree(tmp_path / "source", {})
    with open(source / "sparse", "wb") as file:
        file.seek(20 * MIB)
        file.write(noise(MIB))
        file.truncate(48 * MIB)
    railyard("save", source, "box", "--name", "v1")
    railyard("restore", "box", out)
    railyard("cp", "-r", source, "copy")
    for folder in (tmp_path / "box/v1", out, tmp_path / "copy"):
        assert contents(folder) == contents(source)
        assert (folder / "sparse").stat().st_blocks * 512 < 4 * MIB


def test_a_tree_of_many_files(railyard: Railyard, tmp_path: Path, out: Path) -> None:
    source = make_tree(tmp_path / "source", {f"{i % 70}/{i}": b"%d" % i for i in range(3000)})
    assert railyard.json("save", source, "box")["files"] == 3000
    railyard.under("prlimit", "--nofile=256")("restore", "box", out)
    assert snapshot(out) == snapshot(source)


def test_savers_of_different_names_all_commit(railyard: Railyard, store: Place,
                                              tmp_path: Path) -> None:
    names = [f"v{i}" for i in range(4)]
    sources = [make_tree(tmp_path / name, {"file": noise(1000, name)}) for name in names]
    for job in [railyard.start("save", path, store / "box", "--name", path.name)
                for path in sources]:
        job.finish()
    assert sorted(railyard.version_names(store / "box")) == names
    for source in sources:
        railyard("restore", store / "box", f"{source}.out", "--name", source.name)
        assert contents(Path(f"{source}.out")) == contents(source)


def test_of_savers_of_one_name_exactly_one_wins(railyard: Railyard, store: Place, tmp_path: Path,
                                                out: Path) -> None:
    sources = [make_tree(tmp_path / str(i), {f"file{n}": noise(1000, (i, n)) for n in range(5)})
               for i in range(4)]
    jobs = [railyard.start("save", source, store / "box", "--name", "best") for source in sources]
    codes = [job.finish(None).code for job in jobs]
    assert sorted(codes) == [Exit.OK] + [Exit.CONFLICT] * 3
    assert railyard.version_names(store / "box") == ["best"]
    railyard("restore", store / "box", out)
    assert contents(out) == contents(sources[codes.index(Exit.OK)])


def test_the_same_save_twice_at_once_makes_one_version(railyard: Railyard, store: Place,
                                                       medium: Path, out: Path) -> None:
    for job in [railyard.start("save", medium, store / "box", "--name", "v1") for _ in range(2)]:
        job.finish()
    assert railyard.version_names(store / "box") == ["v1"]
    railyard("restore", store / "box", out)
    assert contents(out) == contents(medium)
