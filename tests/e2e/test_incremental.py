"""Versions that share the blocks of the one before."""

import random
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.crew import Crew, moved
from harness.gateway import Gateway
from harness.places import Folder, Place
from harness.python import Python
from harness.trees import MIB, contents, flip_bit, make_awkward_tree, make_tree, noise
from harness.usage import data_bytes, data_paths, expect_counts_agree
from lab.job import Job
from lab.states import States

BLOCKS = 16


@pytest.fixture
def model(tmp_path: Path) -> Path:
    return make_tree(tmp_path / "model", {"weights": noise(BLOCKS * MIB), "config": b"the same"})


def change(model: Path, *blocks: int) -> None:
    with open(model / "weights", "r+b") as file:
        for block in blocks:
            file.seek(block * MIB + 7)
            file.write(random.randbytes(16))


def expect_restored(railyard: Railyard, box: str, model: Path) -> None:
    out = model.with_name(f"out-{random.random()}")
    railyard("restore", box, out)
    assert contents(out) == contents(model)


@pytest.mark.parametrize("first", [[], ["--incremental"], ["--pack"]], ids=str)
def test_only_changed_blocks_are_sent(railyard: Railyard, store: Place, model: Path,
                                      first: list[str]) -> None:
    box = store / "box"
    railyard("save", model, box, "--name=first", *first)
    change(model, 1, 12)
    sent = railyard.json("save", model, box, "--incremental", "--name=second")
    assert (sent["moved_bytes"], sent["skipped_bytes"]) == (2 * MIB, sent["bytes"] - 2 * MIB)
    version = railyard.json("versions", box)[-1]
    assert version["incremental"] and (version["folder"], version["own_bytes"]) == (None, 2 * MIB)

    railyard("prune", box, "--name=first")
    expect_restored(railyard, box, model)
    railyard("verify", box)
    expect_counts_agree(railyard, store)
    railyard("prune", box, "--name=second")
    assert data_paths(store) == []


def test_any_tree_comes_back(railyard: Railyard, store: Place, tmp_path: Path) -> None:
    source = make_awkward_tree(tmp_path / "source")
    railyard("cont", "create", store / "box", "--incremental", "--pack", "--keep=1")
    for content in (b"", noise(MIB + 5), noise(MIB + 5) + b"more", noise(MIB)):
        make_tree(source, {"grows": content})
        sent = railyard.json("save", source, store / "box")
        expect_restored(railyard, store / "box", source)
    assert sent["moved_bytes"] <= 2 * MIB


@pytest.mark.parametrize("first", ["plain", "incremental"])
def test_a_long_chain_holds_little_garbage(railyard: Railyard, model: Path, tmp_path: Path,
                                           first: str) -> None:
    place, dice = Folder(make_tree(tmp_path / "place", {})), random.Random(1)
    railyard("cont", "create", place / "box", "--keep=1")
    for step in range(20):
        change(model, *dice.sample(range(BLOCKS - 1), 2))
        flags = [] if step == 0 and first == "plain" else ["--incremental"]
        railyard("save", model, place / "box", *flags)
        assert step < 10 or data_bytes(place) <= 2 * BLOCKS * MIB
    assert not (place.root / "box/save-1/weights").exists()
    expect_restored(railyard, place / "box", model)
    expect_counts_agree(railyard, place)


def test_packs_are_shared_when_their_files_shift(railyard: Railyard, tmp_path: Path) -> None:
    source = make_tree(tmp_path / "many", {f"m{n}": random.randbytes(50_000) for n in range(600)})
    railyard("save", source, "box", "--pack", "--incremental")
    for step in range(3):
        make_tree(source, {f"a{step}-{n}": b"ab" for n in range(30)})
        assert railyard.json("save", source, "box", "--pack", "--incremental")["moved_bytes"] == 60
    expect_restored(railyard, "box", source)


def test_holes_are_not_counted_as_stored(railyard: Railyard, store: Place, model: Path) -> None:
    with open(model / "hole", "wb") as file:
        file.truncate(64 * MIB)
    railyard("save", model, store / "box", "--incremental")
    expect_counts_agree(railyard, store)


def test_a_save_after_a_rollback_shares_with_its_target(railyard: Railyard, model: Path,
                                                        tmp_path: Path) -> None:
    railyard("save", model, "box", "--name=good")
    railyard("save", make_tree(tmp_path / "other", {"weights": b"diverged"}), "box")
    railyard("rollback", "box", "--name=good")
    assert railyard.json("save", model, "box", "--incremental")["moved_bytes"] == 0


def test_redundant_classes_share_too(railyard: Railyard, model: Path, tmp_path: Path) -> None:
    railyard("pool", "create", "pool", *(f"--target=t{number}" for number in range(3)))
    railyard("cont", "create", "pool/box", "--oclass=EC_2P1", "--incremental", "--keep=1")
    railyard("save", model, "pool/box")
    change(model, 3)
    assert railyard.json("save", model, "pool/box")["moved_bytes"] == MIB
    (tmp_path / "t1").rename(tmp_path / "away")
    expect_restored(railyard, "pool/box", model)


def test_a_file_that_becomes_private_shares_nothing(railyard: Railyard, model: Path) -> None:
    railyard("save", model, "box", "--incremental")
    model.chmod(0o700)
    sent = railyard.json("save", model, "box", "--incremental")
    assert sent["moved_bytes"] == sent["bytes"]
    change(model, 0)
    assert railyard.json("save", model, "box", "--incremental")["moved_bytes"] == MIB


@pytest.mark.parametrize("fault", ["missing", "verify", "restore"])
def test_no_damaged_block_is_shared(railyard: Railyard, store: Place, model: Path,
                                    fault: str) -> None:
    box = store / "box"
    railyard("save", model, box, "--incremental")
    path = max(data_paths(store), key=lambda path: len(store.read(path)))
    damaged = flip_bit(store.read(path))
    store.delete(path)
    if fault != "missing":
        store.write(path, damaged)
        railyard(fault, box, *(["out"] if fault == "restore" else []), code=Exit.DAMAGED)
    change(model, 0)
    railyard("save", model, box, "--incremental")
    expect_restored(railyard, box, model)


def test_the_parent_may_be_pruned_during_the_save(railyard: Railyard, s3: Place, model: Path,
                                                  gateway: Gateway) -> None:
    box = s3 / "box"
    railyard("save", model, box, "--incremental", "--name=parent")
    change(model, 5)
    pruned: list[bool] = []
    gateway.hold(lambda request: request.method == "PUT" and "/objects/" in request.path,
                 lambda: pruned)
    job = railyard.via(gateway).without_hedging().start("--json", "save", model, box,
                                                        "--incremental")
    job.wait_until(lambda: railyard.json("transfers", box))
    railyard("prune", box, "--name=parent")
    pruned.append(True)
    assert f'"moved_bytes":{MIB},' in job.finish().text
    expect_restored(railyard, box, model)


def test_a_crew_shares(railyard: Railyard, store: Place, model: Path) -> None:
    box = store / "box"
    Crew(railyard, "save", model, box, "--incremental", "--name=a").succeeds()
    change(model, 9)
    reports = Crew(railyard, "save", model, box, "--incremental", "--name=b").succeeds()
    assert moved(reports) < 4 * MIB
    expect_restored(railyard, box, model)


def test_a_job_shares_across_the_names_in_its_paths(railyard: Railyard, job: Job,
                                                    states: States) -> None:
    job = job.with_env(SCR_INCREMENTAL="1", SCR_PREFIX_SIZE="1")
    job.succeed(states.write("one", "same"), states.write("two", "same"))
    [version] = railyard.json("versions", job.prefix)
    assert (version["name"], version["own_bytes"]) == ("two", 0)
    job.wipe("abcd")
    job.succeed(states.restart())
    assert states.came_back("same")


def test_so_does_pythons(railyard: Railyard, python: Python) -> None:
    python("""
        frozen = os.urandom(3000)
        with railyard.Checkpointer("box", cache="cache", incremental=True) as job:
            for step in "12":
                with job.checkpoint("step-" + step) as folder:
                    (folder / "frozen").write_bytes(frozen)
                    (folder / "step").write_text(step)
                job.wait()
    """)
    assert [version["own_bytes"] for version in railyard.json("versions", "box")] == [3001, 1]
