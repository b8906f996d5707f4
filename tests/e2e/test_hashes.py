"""Files that end in their own CRC32C all have the same one. Only hashes tell them apart."""

from pathlib import Path

import pytest

from harness.checksums import with_own_crc
from harness.command import Exit, Railyard
from harness.mounting import Mounter
from harness.places import Folder, Place
from harness.scr import restarts_from
from harness.trees import MIB, contents, make_tree, noise, snapshot
from harness.usage import data_paths
from lab.job import Job
from lab.states import States

SAVED, OTHER = (with_own_crc(noise(4000, seed)) for seed in (1, 2))


@pytest.mark.parametrize("flags", [[], ["--pack"], ["--incremental"]], ids=str)
def test_a_swapped_file_is_damage(railyard: Railyard, store: Place, tmp_path: Path, out: Path,
                                  flags: list[str]) -> None:
    box = store / "box"
    railyard("save", make_tree(tmp_path / "step", {"chunk": SAVED}), box, *flags)
    [path] = data_paths(store)
    store.delete(path)
    store.write(path, OTHER)
    railyard("verify", box, code=Exit.DAMAGED)
    railyard.fails(Exit.DAMAGED, "restore", box, out)
    railyard.fails(Exit.DAMAGED, "cat", f"{box}/chunk", "--newest")
    railyard.fails(Exit.DAMAGED, "replicate", box, store / "copy")
    assert railyard.version_names(store / "copy") == []


def test_so_is_a_swapped_edit(railyard: Railyard, mount: Mounter, tmp_path: Path) -> None:
    place = Folder(make_tree(tmp_path / "place", {}))
    (mount(place / "box") / "chunk").write_bytes(SAVED)
    [path] = data_paths(place)
    place.delete(path)
    place.write(path, OTHER)
    railyard("verify", place / "box", code=Exit.DAMAGED)
    with pytest.raises(OSError):
        (mount(place / "box") / "chunk").read_bytes()


@pytest.mark.parametrize("scheme, restart", [("SINGLE", "old"), ("XOR", "new")])
def test_so_is_a_swapped_block_in_a_cache(cached_job: Job, states: States, scheme: str,
                                          restart: str) -> None:
    job = cached_job.with_env(SCR_COPY_TYPE=scheme, SCR_CACHE_SIZE="2")
    cached = Path(job.succeed(states.write("old"), states.write("new")).answers("write", rank=2)[1])
    difference = int.from_bytes(SAVED) ^ int.from_bytes(OTHER)
    with open(cached, "r+b") as file:
        start = int.from_bytes(file.read(len(SAVED)))
        file.seek(0)
        file.write((start ^ difference).to_bytes(len(SAVED)))
    restarts_from(job, states, restart)


def test_a_swapped_copy_is_read_around_and_repaired(railyard: Railyard, tmp_path: Path) -> None:
    railyard("pool", "create", "pool", "--target=t1", "--target=t2")
    railyard("save", make_tree(tmp_path / "step", {"chunk": SAVED}), "pool/box", "--oclass=RP_2")
    for target in ("t1", "t2"):
        place = Folder(tmp_path / target)
        [path] = data_paths(place)
        place.delete(path)
        place.write(path, OTHER)
        assert railyard("cat", "pool/box/chunk", "--newest").stdout == SAVED
        assert railyard.json("verify", "pool/box", "--repair")["repaired_count"] == 1
        assert place.read(path) == SAVED


def test_a_restore_skips_what_the_hashes_prove_equal(railyard: Railyard, store: Place,
                                                     tmp_path: Path, out: Path) -> None:
    source = make_tree(tmp_path / "step", {"chunk": SAVED, "same": noise(11 * MIB)})
    with open(source / "sparse", "wb") as file:
        file.truncate(40 * MIB)
        file.write(b"start")
    railyard("save", source, store / "box")
    railyard("restore", store / "box", out)
    (out / "chunk").write_bytes(OTHER)
    assert railyard.json("restore", store / "box", out)["moved_bytes"] == len(SAVED)

    with open(out / "sparse", "r+b") as file:
        file.seek(39 * MIB)
        file.write(b"in the hole")
    railyard("restore", store / "box", out)
    assert contents(out) == contents(source)


def test_an_equal_file_changes_only_if_the_restore_succeeds(railyard: Railyard, tmp_path: Path,
                                                            out: Path) -> None:
    source = make_tree(tmp_path / "step", {"equal": b"the same", "other": SAVED})
    railyard("save", source, "box", "--name=v")
    make_tree(out, {"equal": b"the same"})
    (out / "equal").chmod(0o600)
    before = snapshot(out)["equal"]
    (tmp_path / "box/v/other").rename(tmp_path / "away")
    railyard("restore", "box", out, code=Exit.DAMAGED)
    assert snapshot(out)["equal"] == before
    (tmp_path / "away").rename(tmp_path / "box/v/other")
    railyard("restore", "box", out)
    assert snapshot(out)["equal"] == snapshot(source)["equal"]
