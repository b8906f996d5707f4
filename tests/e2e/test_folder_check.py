"""net check on a folder. tests/two_nodes has it on NFS and FUSE."""

import os
import subprocess
from pathlib import Path

import pytest

from harness.command import Exit, Railyard

CALLS = {"modes": "fchmod", "times": "utimensat", "symbolic_links": "symlinkat",
         "hard_links": "linkat", "extended_attributes": "fsetxattr", "acls": "fsetxattr"}


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    (tmp_path / "folder").mkdir()
    return tmp_path / "folder"


def tampering(railyard: Railyard, call: str, outcome: str) -> Railyard:
    return railyard.under("strace", "-f", "-o", "/dev/null", "-e", f"trace={call}",
                          "-e", f"inject={call}:{outcome}")


def test_a_local_folder_can_do_everything(railyard: Railyard, folder: Path) -> None:
    report = railyard.json("net", "check", folder)
    found = report["file_system"]
    assert report["create_if_absent"] and report["findings"] == []
    assert found["kind"] == subprocess.check_output(
        ["findmnt", "-fno", "FSTYPE", "-T", folder], text=True).strip()
    assert all(found[name] for name in [*CALLS, "locks", "folder_sync", "local", "trusts_holes"])
    assert "No problems found" in railyard("net", "check", folder).text
    assert os.listdir(folder) == []


@pytest.mark.parametrize("call, outcome", [
    *((call, "error=EOPNOTSUPP") for call in sorted(set(CALLS.values()))),
    *((call, "retval=0") for call in ("fchmod", "utimensat", "fsetxattr"))])
def test_a_call_that_is_refused_or_ignored_is_reported(railyard: Railyard, folder: Path, call: str,
                                                       outcome: str) -> None:
    found = tampering(railyard, call, outcome).json("net", "check", folder)["file_system"]
    assert {name: found[name] for name in CALLS} == {name: CALLS[name] != call for name in CALLS}


def test_a_race_that_all_win_is_fatal(railyard: Railyard, folder: Path) -> None:
    result = tampering(railyard, "?renameat,renameat2", "retval=0")(
        "net", "check", folder, code=Exit.FAILED)
    assert "exactly one winner" in result.message and os.listdir(folder) == []


def test_a_failure_leaves_nothing(railyard: Railyard, folder: Path) -> None:
    tampering(railyard, "pwrite64", "error=ENOSPC").fails(Exit.NO_SPACE, "net", "check", folder)
    assert str(folder / "absent") in railyard.fails(Exit.NOT_FOUND, "net", "check",
                                                    folder / "absent")
    assert os.listdir(folder) == []
