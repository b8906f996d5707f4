"""Comparing versions, giving them attributes and names, and changing how much is kept."""

import errno
import os
from pathlib import Path

import pytest

from harness.checksums import with_own_crc
from harness.command import Exit, Railyard
from harness.mounting import Mounter
from harness.places import Place
from harness.python import Python
from harness.trees import MIB, make_tree, noise
from harness.usage import data_paths


def changes(railyard: Railyard, box: str, *names: str) -> dict[str, str]:
    return {each["path"]: each["change"] for each in railyard.json("diff", box, *names)}


def test_diff_needs_only_the_index(railyard: Railyard, store: Place, tmp_path: Path) -> None:
    box = store / "box"
    source = make_tree(tmp_path / "source", {
        "same": noise(11 * MIB), "touched": b"t", "mode": b"m", "gone/file": b"g", "type": b"f",
        "chunk": with_own_crc(noise(100, 1)), "tail": noise(2 * MIB)})
    railyard("save", source, box, "--name=a")
    (source / "gone/file").unlink()
    (source / "gone").rmdir()
    (source / "type").unlink()
    (source / "type").symlink_to("same")
    (source / "mode").chmod(0o600)
    make_tree(source, {"touched": b"t", "chunk": with_own_crc(noise(100, 2)), "new\n": b"",
                       "tail": noise(2 * MIB)[:-1] + b"!"})
    railyard("save", source, box, "--name=b", "--pack")
    for path in data_paths(store):
        store.delete(path)

    assert changes(railyard, box, "a", "b") == changes(railyard, box, "a") == {
        "chunk": "changed", "gone": "removed", "gone/file": "removed", "mode": "attributes",
        "new\n": "added", "tail": "changed", "type": "changed"}
    lines = railyard("diff", box, "b", "a").text.splitlines()
    assert len(lines) == 7 and lines[1].split() == ["added", "gone/"]
    assert changes(railyard, box, "a", "a") == {}
    railyard.fails(Exit.NOT_FOUND, "diff", box, "a", "c")


def test_diff_never_calls_equal_what_it_cannot_prove(railyard: Railyard, mount: Mounter,
                                                     tmp_path: Path) -> None:
    files = {name: noise(MIB, name) for name in ("rewritten", "replaced", "left", "patched")}
    railyard("save", make_tree(tmp_path / "source", files), "box", "--name=a")
    root = make_tree(mount("box"), {"rewritten": files["rewritten"], "replaced": noise(MIB)})
    with open(root / "patched", "r+b") as file:
        file.write(b"patch")
    assert changes(railyard, "box", "a") == {
        "rewritten": "unknown", "replaced": "changed", "patched": "unknown"}


def test_attributes_are_shown_and_follow_a_name(railyard: Railyard, small: Path) -> None:
    railyard("save", small, "box", "--name=a", "--attr", "loss=0.31", "--attr=note=x=y, é")
    railyard("save", small, "box", "--name=b")
    assert "loss=0.31 note=x=y, é" in railyard("versions", "box").text
    best = railyard.json("snapshot", "box", "--name=best", "--from=a")
    assert (best["made_from"], best["attributes"]) == ("a", {"loss": "0.31", "note": "x=y, é"})
    railyard.fails(Exit.CONFLICT, "save", small, "box", "--name=a", "--attr=loss=0.2")
    for wrong in (["loss"], ["=1"], ["a=1", "a=2"], ["a=" + "x" * 20_000]):
        railyard.fails(Exit.INVALID, "save", small, "box", *(f"--attr={each}" for each in wrong))


def test_a_name_moves_and_frees_what_it_stood_for(railyard: Railyard, store: Place,
                                                  tmp_path: Path) -> None:
    box = store / "box"
    railyard("cont", "create", box, "--keep=1")
    for name in "ab":
        source = make_tree(tmp_path / "step", {"state": name.encode()})
        railyard("save", source, box, "--name", name)
        if name == "b":
            assert "--replace" in railyard.fails(Exit.CONFLICT, "snapshot", box, "--name=best")
        said = railyard("snapshot", box, "--name=best", "--from", name, "--replace").text
        assert f"named {name} as the snapshot best" in said
    assert data_paths(store) == ["box/b/state"]
    railyard.fails(Exit.CONFLICT, "snapshot", box, "--name=b", "--from=best", "--replace")
    railyard.fails(Exit.NOT_FOUND, "snapshot", box, "--name=best", "--from=a", "--replace")
    assert railyard.version_names(box) == ["b", "best"]


def test_keep_can_be_changed(railyard: Railyard, small: Path) -> None:
    def save_and_list(name: str) -> list[str]:
        railyard("save", small, "box", "--name", name)
        return railyard.version_names("box")

    railyard.fails(Exit.NOT_FOUND, "cont", "set", "box", "--keep=1")
    assert (save_and_list("a"), save_and_list("b")) == (["a"], ["a", "b"])
    assert railyard.json("cont", "set", "box", "--keep=1")["version_count"] == 2
    assert save_and_list("c") == ["c"]
    assert railyard.json("cont", "set", "box", "--keep=all")["keep"] is None
    assert save_and_list("d") == ["c", "d"]
    for wrong in ([], ["--keep=0"], ["--keep=some"]):
        railyard.fails(Exit.INVALID, "cont", "set", "box", *wrong)


def test_a_quota_can_be_changed_under_a_mount(railyard: Railyard, mount: Mounter,
                                              tmp_path: Path) -> None:
    source = make_tree(tmp_path / "source", {"state": noise(2 * MIB)})
    railyard("pool", "create", "pool", "--quota=1M")
    railyard.fails(Exit.NO_SPACE, "save", source, "pool/box")
    with open(mount("pool/edits") / "file", "wb", buffering=0) as file:
        with pytest.raises(OSError, match=os.strerror(errno.EDQUOT)):
            for _ in range(3):
                file.write(noise(MIB))
        assert railyard.json("pool", "set", "pool", "--quota=8M")["quota_bytes"] == 8 * MIB
        file.write(noise(MIB))
    railyard("save", source, "pool/box")
    assert railyard.json("pool", "set", "pool", "--quota=none")["quota_bytes"] is None
    for wrong in ([], ["--quota=0"], ["--quota=much"]):
        railyard.fails(Exit.INVALID, "pool", "set", "pool", *wrong)


def test_python_does_all_of_it(railyard: Railyard, python: Python, small: Path) -> None:
    railyard("pool", "create", "pool")
    assert python("""
        railyard.save(args[0], "pool/box", "a", attrs={"loss": 0.31})
        Path(args[0], "new").write_text("12345")
        say(railyard.save(args[0], "pool/box", "b", incremental=True).moved_bytes)
        say([(each.path, each.change, each.bytes) for each in railyard.diff("pool/box", "a", "b")])
        say(railyard.snapshot("pool/box", "best", source="a").made_from)
        say(railyard.replicate("pool/box", "archive", all=True).versions)
        say(railyard.versions("archive")[0].attrs)
        railyard.set_keep("pool/box", 4)
        railyard.set_quota("pool", "1G")
        with raises(ValueError, "keep"):
            railyard.set_keep("pool/box", 0)
    """, small) == [5, [["new", "added", 5]], "a", ["a", "b", "best"], {"loss": "0.31"}]
    assert railyard.json("cont", "query", "pool/box")["keep"] == 4
    assert railyard.json("pool", "query", "pool")["quota_bytes"] == 1024 * MIB
