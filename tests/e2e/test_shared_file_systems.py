"""File systems that cache, or lack a call: real NFS, FUSE as dfuse caches, and refusals."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.command import Railyard
from harness.mounting import need_fuse
from harness.needs import need
from harness.trees import contents

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("kind", ["nfs3", "nfs4.2", "fuse"])
def test_two_nodes(railyard: Railyard, kind: str) -> None:
    need_fuse(railyard)
    program = "bindfs" if kind == "fuse" else "linux.uml"
    need(shutil.which(program) is not None, program)
    done = subprocess.run(
        [ROOT / "lab/two-nodes", kind, sys.executable, ROOT / "tests/two_nodes/scenarios.py",
         railyard.executable], env=railyard.environment, stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT, text=True, timeout=900)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("calls", ["fchmod,fchmodat,chmod", "utimensat"])
def test_a_call_that_is_not_supported_fails_nothing(railyard: Railyard, medium: Path, out: Path,
                                                    calls: str) -> None:
    refusing = railyard.under("strace", "-f", "-o", "/dev/null", "-e", f"trace={calls}",
                              "-e", f"inject={calls}:error=EOPNOTSUPP")
    refusing("save", medium, "box")
    refusing("restore", "box", out)
    assert contents(out) == contents(medium)
