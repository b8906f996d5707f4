"""No name sends a control character to the terminal, whichever way it is printed."""

import os
import re
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.mounting import Mounter
from harness.scavenging import die_after
from harness.scr import flip_a_bit
from harness.trees import make_tree, noise
from lab.job import Job
from lab.states import States

NAME = "a\x1b[2J\x07\x7f\u009b\rz"
SHOWN = r"a\x1b[2J\x07\x7f\xc2\x9b\x0dz"


def is_harmless(text: str) -> bool:
    return not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text)


@pytest.fixture
def box(railyard: Railyard, tmp_path: Path) -> str:
    """The pool, the source and all in it have the name."""
    source = make_tree(tmp_path / f"from-{NAME}", {f"{NAME}/{NAME}": noise(1000)})
    (source / f"link-{NAME}").symlink_to(NAME)
    os.mkfifo(source / f"fifo-{NAME}")
    railyard("pool", "create", NAME)
    railyard("save", source, f"{NAME}/box")
    return f"{NAME}/box"


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_in_any_command(railyard: Railyard, box: str, tmp_path: Path, flags: list[str]) -> None:
    def shows_it(*words: str, code: Exit = Exit.OK) -> None:
        result = railyard(*flags, *words, code=code)
        printed = result.text + result.stderr
        assert is_harmless(printed) and (flags or SHOWN in printed), (words, printed)

    source, alone = f"from-{NAME}", f"box-{NAME}"
    for words in (
            ["save", source, alone], ["cp", "-r", source, "copy"],
            ["ls", "-r", source], ["ls", "-r", box, "--newest"], ["rm", "-r", "--dry-run", source],
            ["cont", "query", box], ["cont", "create", f"new-{NAME}"], ["pool", "query", NAME],
            ["cont", "destroy", alone, "--dry-run"], ["net", "show", "--node", NAME],
            ["pool", "destroy", NAME, "-r", "--dry-run"]):
        shows_it(*words)
    for words in ([NAME], ["ls", f"--{NAME}"], ["ls", ".", "--memory", NAME],
                  ["save", source, box, "--name", NAME], ["halt", box, "--after", NAME]):
        shows_it(*words, code=Exit.INVALID)
    shows_it("versions", f"no-{NAME}", code=Exit.NOT_FOUND)

    flip_a_bit(tmp_path / alone / "save-1" / NAME / NAME)
    shows_it("verify", alone, code=Exit.DAMAGED)
    shows_it("restore", alone, "out", code=Exit.DAMAGED)


def test_in_the_mounts_messages_and_its_log(railyard: Railyard, mount: Mounter, box: str,
                                            tmp_path: Path) -> None:
    folder = tmp_path / f"at-{NAME}"
    (stored,) = (tmp_path / box).glob("save-1/a*z/a*z")
    flip_a_bit(stored)
    printed = [railyard("mount", box, folder).text]
    with pytest.raises(OSError):
        (folder / NAME / NAME).read_bytes()
    printed += [railyard("mount", "other", folder, code=Exit.CONFLICT).stderr,
                railyard("unmount", folder).text]
    (log,) = tmp_path.glob(".local/state/railyard/mount-*.log")
    for text in (*printed, log.read_bytes().decode()):
        assert is_harmless(text) and SHOWN in text, text


def test_in_a_datasets_name(railyard: Railyard, cached_job: Job, tmp_path: Path) -> None:
    job, name = cached_job.on("a"), "a\x1b[2Jz"
    die_after(job, States(tmp_path, (100,)).write(name))
    for words in (["scavenge", job.cache("a"), job.prefix], ["versions", job.prefix]):
        result = railyard(*words)
        assert is_harmless(result.text + result.stderr) and "[2Jz" in result.text
