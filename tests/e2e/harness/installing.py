"""The build, installed as a user installs it."""

import os
import shlex
import subprocess
from pathlib import Path


def install(folder: Path, package: str) -> list[str]:
    """Returns pkg-config's flags for compiling and linking with one of its packages."""
    build = Path(os.environ["RAILYARD_TEST_COMMAND"]).parents[1]
    subprocess.check_output(["cmake", "--install", build, "--prefix", folder])
    return shlex.split(subprocess.check_output(
        ["pkg-config", "--cflags", "--libs", folder / f"lib/pkgconfig/{package}.pc"], text=True))
