"""What the manual's pages show, and a stage on which their commands run as they are written.

Only the places change: an absolute path moves below the test's folder, a bucket into the test's
prefix, and every endpoint and host is this machine.
"""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from harness.command import PATIENCE_S, Railyard
from harness.hosts import with_program
from harness.places import Prefix

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIALS = sorted(ROOT.glob("docs/start/tutorial-*.md"))

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$|(?<=\n\n)((?:    [^\n]*\n|\n(?=    ))+)", re.M | re.S)
_SMALLER = {"--files 3000": "--files 100", "--scale 0.01": "--scale 0.000001 --checkpoints 1"}

# The real ones are in test_hosts_real.py. These have no way to another machine.
_LAUNCHERS = {
    "srun": """
        case "$*" in *--ntasks-per-node=1*) alone=1;; esac
        while case $1 in -n) shift;; -*) ;; *) false;; esac; do shift; done
        [ "$alone" ] && exec "$@"
        export SLURM_NTASKS=2
        SLURM_PROCID=1 RAILYARD_NODE=node1 "$@" &
        SLURM_PROCID=0 RAILYARD_NODE=node0 "$@" && wait $!""",
    "pdsh": """
        for rank in 0 1 2 3; do sh -c "$(echo "$3" | sed s/%n/$rank/)" & jobs="$jobs $!"; done
        for job in $jobs; do wait $job || exit; done""",
    "ssh": "exit 255",
}


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str  # Empty if it is only indented.
    text: str

    def __str__(self) -> str:
        return f"{self.page.name}:{self.line}"

    @property
    def commands(self) -> list[str]:
        """In a transcript, only what follows a prompt."""
        lines = self.text.replace("\\\n", " ").splitlines()
        typed = [line[2:] for line in lines if line.startswith("$ ")]
        return typed or [line for line in lines if line.strip() and not line.startswith("#")]


def program_of(command: str) -> str:
    words = re.sub(r"^(\w+=\S* +)*", "", command).split(" ")
    return " ".join(words[:2]) if words[1:2] == ["-m"] and "python" in words[0] else words[0]


def blocks() -> Iterator[Block]:
    for page in PAGES:
        text = page.read_text()
        for match in _BLOCK.finditer(text):
            yield Block(page, text.count("\n", 0, match.start()) + 1, match[1] or "",
                        match[2] or textwrap.dedent(match[3]))


def prose_of(page: Path) -> str:
    return _BLOCK.sub("", page.read_text())


@dataclass(frozen=True)
class Stage:
    railyard: Railyard
    s3: Prefix

    @property
    def home(self) -> Path:
        return Path(self.railyard.environment["HOME"])

    def here(self, text: str) -> str:
        text = re.sub(r"(?:(?<=[\s=\"'])|^|(?<=railyard:))/(?!dev/(?:null|zero|urandom))(?=[a-z])",
                      f"{self.home}/", text)
        text = re.sub(r"https?://[^\s'\",]+", self.s3.server.url, text)
        text = re.sub(r"--launcher \w+", "--launcher local", text)
        for shown, smaller in _SMALLER.items():
            text = text.replace(shown, smaller)
        return text.replace("s3://", self.s3 / "")

    def run(self, script: str) -> str:
        """Fails if any of its commands does."""
        shell = self.railyard.with_env(SLURM_JOB_NODELIST="node0", RAILYARD_WAIT=str(PATIENCE_S))
        for name, body in _LAUNCHERS.items():
            shell = with_program(shell, name, body)
        # A program that is not Railyard may say what it likes on standard error.
        return replace(shell, executable="bash")(
            "-c", f"exec 2>&1; set -eo pipefail\n{self.here(script)}").text
