"""Where a mount or a connection may make a container, and what it needs of an old one."""

import os
import time
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.mounting import Mounter, mounts_below
from harness.places import Place
from harness.python import Python


def test_a_place_with_other_data_is_refused(railyard: Railyard, mount: Mounter, python: Python,
                                            store: Place, out: Path) -> None:
    store.fill({"data/table.csv": b"1,2", "deep/er/file": b""})
    for place, found in (("data", "table.csv"), ("deep", "er")):
        message = railyard.fails(Exit.CONFLICT, "mount", store / place, out)
        assert f"such as {found};" in message
    railyard("mount", store / "data/table.csv", out, code=None)
    python("""
        with raises(OSError, "is no container"):
            railyard.open(args[0], "notes", "w")
    """, store / "data")
    assert store.paths() == ["data/table.csv", "deep/er/file"] and mounts_below(out) == []

    railyard("cont", "create", store / "data")
    assert os.listdir(mount(store / "data")) == []


def test_no_container_is_made_in_a_version(railyard: Railyard, mount: Mounter, small: Path,
                                           out: Path) -> None:
    railyard("save", small, "box", "--name", "v")
    assert "the version 'v'" in railyard.fails(Exit.INVALID, "mount", "box/v/new", out)


@pytest.mark.parametrize("others_commit", [False, True])
def test_a_mount_outlives_a_purge_of_old_records(railyard: Railyard, mount: Mounter, store: Place,
                                                 small: Path, out: Path,
                                                 others_commit: bool) -> None:
    railyard("save", small, store / "box")
    folder, other = mount(store / "box"), mount(store / "box")
    (folder / "first").write_text("first")
    for number in range(5):
        ((other if others_commit else folder) / f"d{number}").mkdir()
    time.sleep(1.1)  # A purge goes by age, so a record is trusted to last for a second.
    for record in store.paths("box/.railyard/log/")[:-1]:
        store.delete(record)

    (folder / "last").write_text("last")
    assert (folder / "d4").is_dir()
    railyard("unmount", folder)
    railyard("restore", store / "box", out)
    assert [(out / name).read_text() for name in ("first", "last")] == ["first", "last"]
    assert (out / "d4").is_dir()
