"""verify --repair on a log whose newest records are gone."""

from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.places import Folder, Place
from harness.trees import flip_bit, make_tree, noise


def save_steps(railyard: Railyard, container: str, *steps: int) -> None:
    source = Path(railyard.environment["HOME"], "source")
    for step in steps:
        railyard("save", make_tree(source, {"state": noise(10, step)}), container,
                 f"--name=step-{step}")


def lose_records(place: Place, count: int) -> None:
    for record in place.paths("box/.railyard/log/")[-count:]:
        place.delete(record)


def newest_state(railyard: Railyard, container: str) -> bytes:
    return railyard("cat", container, "state", "--newest").stdout


@pytest.mark.parametrize("harm", ["one lost", "two lost", "flipped"])
def test_a_repair_goes_back_to_the_last_whole_record(railyard: Railyard, store: Place,
                                                     harm: str) -> None:
    save_steps(railyard, store / "box", 1, 2)
    if harm == "flipped":
        newest = store.paths("box/.railyard/log/")[-1]
        store.write(newest, flip_bit(store.read(newest)))
    else:
        lose_records(store, 1 if harm == "one lost" else 2)
    assert "--repair" in railyard.fails(Exit.DAMAGED, "restore", store / "box", "out",
                                        "--if-exists")

    said = railyard("verify", store / "box", "--repair", "--quiet").text
    assert "newest version is 'step-1'" in said and "lost with them: 'step-2'" in said
    assert "log_loss" not in railyard.json("verify", store / "box", "--repair")
    assert newest_state(railyard, store / "box") == noise(10, 1)

    save_steps(railyard, store / "box", 3)
    # A reader that starts far back must find no gap.
    store.write("box/.railyard/head", b"1\n")
    assert railyard.json("verify", store / "box")["versions"] == ["step-1", "step-3"]


def test_the_plain_files_of_lost_versions_stay(railyard: Railyard, store: Place) -> None:
    save_steps(railyard, store / "box", 1, 2, 3)
    lose_records(store, 3)
    loss = railyard.json("verify", store / "box", "--repair")["log_loss"]
    assert "other versions" in loss and "plain files" in loss
    # Like a prune, this frees an unfinished save: the one that had the same source and name.
    save_steps(railyard, store / "box", 2)
    railyard("prune", store / "box", "--keep=1")
    assert [store.read(f"box/step-{step}/state") for step in (2, 3)] == [noise(10, 2), noise(10, 3)]


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_records_whose_clean_up_has_run(railyard: Railyard, tmp_path: Path, count: int) -> None:
    """The records that are left refer to data that has been freed. The third commits step-2."""
    railyard("cont", "create", "box", "--keep=1")
    save_steps(railyard, "box", 1, 2)
    lose_records(Folder(tmp_path), count)
    report = railyard.json("verify", "box", "--repair", code=Exit.DAMAGED if count > 1 else Exit.OK)
    assert "'step-2'" in report["log_loss"]
    if count < 3:
        assert newest_state(railyard, "box") == noise(10, 2)
    else:
        railyard("restore", "box", "out", "--if-exists", code=Exit.DAMAGED)
        assert (tmp_path / "box/step-2/state").read_bytes() == noise(10, 2)
    save_steps(railyard, "box", 3)
    assert railyard.json("verify", "box")["versions"] == ["step-3"]


def test_a_hint_that_names_no_record_loses_nothing(railyard: Railyard, tmp_path: Path) -> None:
    save_steps(railyard, "box", 1)
    (tmp_path / "box/.railyard/head").write_text("5\n")
    railyard("verify", "box", "--repair")
    assert railyard.version_names("box") == ["step-1"]


def test_a_log_with_no_whole_record_is_left_alone(railyard: Railyard, tmp_path: Path) -> None:
    save_steps(railyard, "box", 1)
    lose_records(Folder(tmp_path), 3)
    before = Folder(tmp_path / "box").contents()
    assert "plain files" in railyard.fails(Exit.DAMAGED, "verify", "box", "--repair")
    assert Folder(tmp_path / "box").contents() == before


def test_no_going_back_while_a_target_may_have_the_records(railyard: Railyard,
                                                           tmp_path: Path) -> None:
    railyard("pool", "create", "pool", "--target=t1")
    save_steps(railyard, "pool/box", 1, 2)
    lose_records(Folder(tmp_path / "pool"), 2)
    (tmp_path / "t1").rename(tmp_path / "away")
    railyard("verify", "pool/box", "--repair", code=Exit.UNAVAILABLE)
    (tmp_path / "away").rename(tmp_path / "t1")
    report = railyard.json("verify", "pool/box", "--repair")
    assert report["versions"] == ["step-1", "step-2"] and "log_loss" not in report
