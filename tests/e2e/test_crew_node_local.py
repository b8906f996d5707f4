"""Each node saves a folder of its own into one version, and gets that folder back."""

import signal
from collections.abc import Sequence
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.crew import Crew, litter, moved, on_reading
from harness.places import Folder, Place
from harness.trees import contents, make_tree, noise, snapshot, totals

HERE = "the node's own folder"


@pytest.fixture
def shards(tmp_path: Path) -> dict[str, dict[str, bytes]]:
    """Two nodes' files, which lie in folders named after the nodes."""
    files = {node: {"config": b"{}", **{f"shards/{node}{i}": noise(999, (node, i))
                                        for i in range(count)}}
             for node, count in (("a", 150), ("b", 2))}
    for node in files:
        make_tree(tmp_path / node, files[node])
    return files


def launch(railyard: Railyard, nodes: Sequence[str | None], *words: str) -> Crew:
    """`nodes` has each rank's node, or None if the rank is absent."""
    crew = Crew(railyard, size=len(nodes), ranks=[])
    for rank, node in enumerate(nodes):
        if node:
            crew.start(rank, railyard.with_env(RAILYARD_NODE=node),
                       *(node if word == HERE else word for word in words), "--node-local")
    return crew


def test_the_nth_node_gets_what_the_nth_node_saved(
        railyard: Railyard, store: Place, shards: dict[str, dict[str, bytes]], tmp_path: Path,
        out: Path) -> None:
    reports = launch(railyard, "aba", "save", HERE, store / "box").succeeds()
    assert moved(reports[::2]) >= totals(tmp_path / "a")[1]
    assert moved(reports[1:2]) == totals(tmp_path / "b")[1]
    railyard("restore", store / "box", out)
    assert Folder(out).contents() == shards["a"] | shards["b"]
    assert {(report["files"], report["bytes"]) for report in reports} == {totals(out)}

    launch(railyard, "zyy", "restore", store / "box", HERE).succeeds()
    assert snapshot(tmp_path / "z") == snapshot(tmp_path / "a")
    assert snapshot(tmp_path / "y") == snapshot(tmp_path / "b")
    assert litter(store) == []


@pytest.mark.usefixtures("shards")
def test_a_restore_needs_as_many_nodes(railyard: Railyard, tmp_path: Path) -> None:
    launch(railyard, "ab", "save", HERE, "box").succeeds()
    for nodes, complaint in (("xx", "has 1"), ("xyz", "has 3")):
        message = launch(railyard, nodes, "restore", "box", HERE).fails(Exit.INVALID)
        assert "by 2 nodes" in message and complaint in message
    assert not (tmp_path / "x").exists()

    launch(railyard, "xy", "restore", "box", HERE, "--include=shards/b1").succeeds()
    assert list(contents(tmp_path / "y")) == ["shards", "shards/b1"]
    railyard("save", "a", "box")
    assert "not saved with" in launch(railyard, "xy", "restore", "box", HERE).fails(Exit.INVALID)


def test_one_path_cannot_have_two_contents(railyard: Railyard, s3: Place, tmp_path: Path) -> None:
    for node, files in {"a": {"clash": b"1"}, "b": {"clash": b"2"}, "c": {"clash/x": b""}}.items():
        make_tree(tmp_path / node, files)
    folder = Folder(tmp_path)
    cases = [(s3, "ab"), (folder, "ab"), (folder, "ac")]
    crews = [launch(railyard, nodes, "save", HERE, place / nodes) for place, nodes in cases]
    for crew, (place, box) in zip(crews, cases):
        assert "clash" in crew.fails(Exit.CONFLICT)
        assert railyard.version_names(place / box) == place.paths(f"{box}/save") == []


def test_a_node_that_never_delivers_is_named(
        railyard: Railyard, shards: dict[str, dict[str, bytes]], tmp_path: Path, out: Path) -> None:
    doomed = on_reading(railyard, tmp_path / "b/config", "signal=SIGKILL")
    absent = launch(railyard, ["a", None, None], "save", HERE, "absent", "--wait=1")
    # The first to come calls the roll, so its --wait is how long the others have to start.
    first = launch(doomed, [None, "b", None], "save", HERE, "dead", "--wait=100")
    first.jobs[1].wait_until(lambda: any(
        path.endswith("/claims/brief.0/claim") for path in Folder(tmp_path / "dead").paths()))
    dead = launch(railyard, ["a", None, "a"], "save", HERE, "dead", "--wait=3")
    first.jobs[1].finish(-signal.SIGKILL)
    assert "missing ranks 1-2" in absent.fails(Exit.FAILED)
    assert "missing rank 1" in dead.fails(Exit.FAILED)
    assert railyard.version_names("absent") == railyard.version_names("dead") == []

    reports = launch(railyard, "ab", "save", HERE, "dead").succeeds()
    assert [report["moved_bytes"] for report in reports] == [0, totals(tmp_path / "b")[1]]
    railyard("restore", "dead", out)
    assert Folder(out).contents() == shards["a"] | shards["b"]
