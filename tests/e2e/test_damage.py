"""Damage is detected, named and never returned."""

from collections.abc import Callable
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.places import Place
from harness.trees import contents, flip_bit, make_tree

Harm = Callable[[Place, str], None]


def flip(store: Place, path: str) -> None:
    store.write(path, flip_bit(store.read(path)))


def truncate(store: Place, path: str) -> None:
    store.write(path, store.read(path)[:-10])


def delete(store: Place, path: str) -> None:
    store.delete(path)


@pytest.mark.parametrize("harm", [flip, truncate, delete])
def test_a_damaged_file_never_gets_its_name(railyard: Railyard, store: Place, medium: Path,
                                            out: Path, harm: Harm) -> None:
    railyard("save", medium, store / "box", "--name", "v1")
    harm(store, "box/v1/weights")
    assert "weights" in railyard.fails(Exit.DAMAGED, "restore", store / "box", out)
    assert not (out / "weights").exists()

    make_tree(out, {"weights": b"the previous checkpoint"})
    railyard.fails(Exit.DAMAGED, "restore", store / "box", out, "--if-exists")
    assert (out / "weights").read_bytes() == b"the previous checkpoint"

    report = railyard.json("verify", store / "box", code=Exit.DAMAGED)
    assert [(found["version"], found["path"]) for found in report["damage"]] == [("v1", "weights")]


def test_verify_names_every_damaged_file_and_no_other(
        railyard: Railyard, store: Place, tmp_path: Path, out: Path) -> None:
    names = ["flipped", "deleted", "truncated", "intact"]
    for version in ("good", "bad"):
        source = make_tree(tmp_path / version, {name: name.encode() * 9 for name in names})
        railyard("save", source, store / "box", "--name", version)
    for harm, name in zip([flip, delete, truncate], names):
        harm(store, f"box/bad/{name}")

    result = railyard("verify", store / "box", code=Exit.DAMAGED)
    assert sorted(line.split(": ")[1] for line in result.text.splitlines()) == [
        "deleted in bad", "flipped in bad", "truncated in bad"]
    assert "is damaged" not in result.text and "another" not in result.text
    assert "2 more" in result.message
    assert railyard("verify", store / "box", "--name", "good").text.startswith("verified 1 version")
    railyard("restore", store / "box", out, "--name", "bad", "--include", "intact")
    assert list(contents(out)) == ["intact"]


def test_saving_again_with_replace_mends_a_version(railyard: Railyard, store: Place, small: Path,
                                                   out: Path) -> None:
    railyard("save", small, store / "box", "--name", "v1")
    flip(store, "box/v1/weights")
    assert "its save again" in railyard("verify", store / "box", code=Exit.DAMAGED).message
    railyard("save", small, store / "box", "--name", "v1", "--replace")
    railyard("restore", store / "box", out)
    assert contents(out) == contents(small)


@pytest.mark.parametrize("harm", [flip, truncate, delete])
def test_a_damaged_index(railyard: Railyard, store: Place, sharded: Path, out: Path,
                         harm: Harm) -> None:
    railyard("save", sharded, store / "box", "--name", "v1")
    (shard,) = [path for path in store.paths("box/.railyard/data/") if "/tree-" in path]
    harm(store, shard)
    assert "tree-" in railyard.fails(Exit.DAMAGED, "restore", store / "box", out, "--if-exists")
    assert contents(out) == {}
    assert "the index of v1" in railyard("verify", store / "box", code=Exit.DAMAGED).text


@pytest.mark.parametrize("harm", [flip, truncate, delete])
def test_a_damaged_log_is_not_taken_for_a_first_run(railyard: Railyard, store: Place, small: Path,
                                                    out: Path, harm: Harm) -> None:
    railyard("save", small, store / "box")
    harm(store, store.paths("box/.railyard/log/")[-1])
    assert "log" in railyard.fails(Exit.DAMAGED, "restore", store / "box", out, "--if-exists")
    message = railyard.fails(Exit.DAMAGED, "versions", store / "box")
    assert "log" in message and "--repair" in message and "another version" not in message


def test_a_newer_format_is_refused_and_left_alone(railyard: Railyard, store: Place, small: Path,
                                                  out: Path) -> None:
    railyard("save", small, store / "box")
    record = store.paths("box/.railyard/log/")[-1]
    store.write(record, store.read(record).replace(b'"format":2', b'"format":3', 1))
    before = store.paths()
    assert "format" in railyard.fails(Exit.UNSUPPORTED, "restore", store / "box", out)
    assert "format" in railyard.fails(Exit.UNSUPPORTED, "save", small, store / "box", "--name", "x")
    assert store.paths() == before
