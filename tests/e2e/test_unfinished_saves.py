"""Whatever removes an unfinished save takes all that it wrote, and nothing else in its folder."""

import signal
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.crew import Crew
from harness.gateway import Gateway
from harness.places import Place
from harness.trees import PART_BYTES, make_tree, noise

# The last is where the save would have put a file of the same size.
OWN = {"notes": b"1", "a/notes": b"2", "own/deep/notes": b"3", "b/never": b"other"}


@pytest.fixture
def source(s3: Place, gateway: Gateway) -> str:
    """Through the gateway, a save of it writes a/first and then hangs."""
    s3.fill({"source/a/first": noise(PART_BYTES), "source/b/never": b"never"})
    gateway.hang(lambda request: request.method == "GET" and request.path.endswith("/never"))
    return s3 / "source"


def holdings(place: Place) -> list[str]:
    """Without bookkeeping, which a killed saver's last request may yet bring."""
    return [path for path in place.paths("box/")
            if not path.startswith(("box/.railyard/log/", "box/.railyard/head",
                                    "box/.railyard/ballast/", "box/.railyard/work/",
                                    "box/.railyard/anchors/", "box/.railyard/data/catalogue/"))]


def die_saving(railyard: Railyard, gateway: Gateway, source: str, box: str, holder: Place) -> None:
    job = railyard.via(gateway).without_timeout().start("save", source, box, "--name=v")
    job.wait_until(lambda: holder.paths("box/v/a/first"))
    job.process.kill()
    job.finish(-signal.SIGKILL)
    gateway.reset()


@pytest.mark.parametrize("remover", ["cancel", "destroy", "save"])
@pytest.mark.parametrize("kind", ["posix", "s3"])
def test_the_users_files_outlast_an_unfinished_save(
        railyard: Railyard, new_place, s3: Place, gateway: Gateway, source: str, kind: str,
        remover: str) -> None:
    store = s3 if kind == "s3" else new_place(kind)
    box = store / "box"
    die_saving(railyard, gateway, source, box, store)
    own = {f"box/v/{path}": content for path, content in OWN.items()}
    store.fill(own)
    if remover == "cancel":
        railyard("transfers", box, "--cancel", railyard.json("transfers", box)[0]["id"])
    elif remover == "destroy":
        railyard("cont", "destroy", box)
    else:
        s3.delete("source/a/first")
        railyard("save", source, box, "--name=v")
        railyard("prune", box, "--name=v")
    assert {path: store.read(path) for path in holdings(store)} == own


@pytest.mark.parametrize("flags", [[], ["--node-local"]], ids=["together", "by-node"])
def test_a_crew_that_is_cancelled_leaves_only_the_users_files(
        railyard: Railyard, new_place, gateway: Gateway, source: str, flags: list[str]) -> None:
    store = new_place("posix")
    crew = Crew(railyard.via(gateway), "save", source, store / "box", "--name=v", *flags, size=2)
    crew.jobs[0].wait_until(lambda: store.paths("box/v/a/first"))
    crew.jobs[0].wait_until(
        lambda: len(railyard.json("transfers", store / "box")[0]["workers"]) == 2)
    store.write("box/v/a/notes", b"own")
    railyard("transfers", store / "box", "--cancel",
             railyard.json("transfers", store / "box")[0]["id"])
    gateway.reset()
    crew.fails(Exit.CONFLICT)
    assert store.paths("box/v/") == ["box/v/a/notes"]


def test_an_unfinished_save_on_an_absent_target_is_freed_once_that_is_back(
        railyard: Railyard, new_place, gateway: Gateway, source: str, tmp_path: Path) -> None:
    target = new_place("posix")
    railyard("pool", "create", "pool", "--target", target / "")
    die_saving(railyard, gateway, source, "pool/box", target)
    target.write("box/v/notes", b"own")
    target.root.rename(tmp_path / "away")
    railyard("transfers", "pool/box", "--cancel", railyard.json("transfers", "pool/box")[0]["id"])
    railyard("prune", "pool/box", "--keep=1")
    (tmp_path / "away").rename(target.root)
    railyard("prune", "pool/box", "--keep=1")
    assert holdings(target) == ["box/v/notes"]


def test_a_finished_save_keeps_no_inventory(railyard: Railyard, small: Path,
                                            tmp_path: Path) -> None:
    railyard("save", small, "box")
    assert not list((tmp_path / "box").rglob("inventory"))


def test_prune_takes_no_file_for_one_that_was_packed(railyard: Railyard, store: Place,
                                                     tmp_path: Path) -> None:
    source = make_tree(tmp_path / "source", {"empty": b"", "small": b"1", "large": noise(2 << 20)})
    railyard("save", source, store / "box", "--name=v", "--pack")
    own = {"box/v/empty": b"own", "box/v/small": b"own"}
    store.fill(own)
    railyard("prune", store / "box", "--name=v")
    assert holdings(store) == sorted(own)
