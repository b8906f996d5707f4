"""What frees space must work when there is none."""

import shutil
import subprocess
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.trees import MIB, make_tree, noise


def fill(disk: Path) -> None:
    subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "oflag=append", "conv=notrunc"],
                   capture_output=True)
    assert shutil.disk_usage(disk).free == 0


@pytest.mark.parametrize("layout", ["folder", "folder with no ballast", "target"])
def test_clean_up_works_on_a_full_disk(railyard: Railyard, tiny_disk: Path, tmp_path: Path,
                                       layout: str) -> None:
    container = "pool/box" if layout == "target" else f"{tiny_disk}/box"
    if layout == "target":
        railyard("pool", "create", "pool", f"--target={tiny_disk}")
    for step in range(3):
        railyard("save", make_tree(tmp_path / "source", {"state": noise(MIB, step)}), container)
    if layout.endswith("no ballast"):
        shutil.rmtree(tiny_disk / "box/.railyard/ballast")
    fill(tiny_disk)
    assert railyard.json("prune", container, "--keep=1")["freed_bytes"] == 2 * MIB
    fill(tiny_disk)
    railyard("cont", "destroy", container)
    assert not (tiny_disk / "box").exists()


def test_a_save_that_has_filled_the_disk_can_be_cancelled(railyard: Railyard, tiny_disk: Path,
                                                          tmp_path: Path) -> None:
    source = make_tree(tmp_path / "source", {"state": noise(5 * MIB)})
    railyard.fails(Exit.NO_SPACE, "save", source, tiny_disk / "box")
    fill(tiny_disk)
    (transfer,) = railyard.json("transfers", tiny_disk / "box")
    railyard("transfers", tiny_disk / "box", "--cancel", transfer["id"])
    assert railyard.json("transfers", tiny_disk / "box") == []
