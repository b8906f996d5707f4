"""tidy.py BUILD_FOLDER [FILE...]: runs clang-tidy on what it has not yet found clean.

Files are checked in bundles, which is several times faster. Those of a bundle that is not clean are
checked again one by one, and only that is reported.

A clean result is remembered in the user's cache, under a hash of all that could change it: the
tool, its configuration, the compiler's flags, and the contents of the bundle's files and of their
headers. The checkout's own location is left out, so that checkouts share results. A file may lean
on what its neighbours include, so bundles are chosen without regard to the cache.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bundles import bundle

TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parents[1]
CLEAN = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "railyard" / "tidy"

# The analyzer's default depth costs several times the rest of the run, and far more in tests.
PRODUCT_OPTIONS = [f"--extra-arg={word}" for word in (
    "-Xclang", "-analyzer-config", "-Xclang", "mode=shallow,max-nodes=10000")]
TEST_OPTIONS = ["--checks=-clang-analyzer-*"]


@dataclass(frozen=True)
class Unit:
    file: Path
    directory: str
    compiler: tuple[str, ...]  # The command, without its input and output.

    @property
    def options(self) -> list[str]:
        return TEST_OPTIONS if self.file.is_relative_to(ROOT / "tests") else PRODUCT_OPTIONS


def read_units(build: Path) -> list[Unit]:
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        output = words.index("-o")
        file = Path(entry["file"]).resolve()
        units[file] = Unit(file, entry["directory"], tuple(words[:output]))
    return list(units.values())


@cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


@cache
def tool_and_configuration(folder: Path) -> str:
    version = subprocess.check_output([TIDY, "--version"], text=True).splitlines()[0]
    files = (parent / ".clang-tidy" for parent in (folder, *folder.parents))
    return version + "".join(digest(file) for file in files if file.exists())


def fingerprint(unit: Unit) -> str:
    rule = subprocess.check_output([*unit.compiler, "-M", unit.file], cwd=unit.directory,
                                   text=True)
    _target, *inputs = shlex.split(rule.replace("\\\n", " "))
    facts = [tool_and_configuration(unit.file.parent), *unit.options, *unit.compiler,
             str(unit.file), *(digest(Path(unit.directory, name)) for name in inputs)]
    return hashlib.sha256("\0".join(facts).replace(str(ROOT), "").encode()).hexdigest()


def tidy(file: Path, like: Unit, *flags: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        [TIDY, "--quiet", *like.options, file, "--", *like.compiler[1:], *flags],
        cwd=like.directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def are_clean_together(units: list[Unit]) -> bool:
    # Only under this name does the analyzer follow paths through the sources that a file includes.
    with tempfile.NamedTemporaryFile("w", prefix="UnifiedSource-", suffix=".cpp",
                                     dir=units[0].directory) as file:
        file.writelines(f'#include "{unit.file}"\n' for unit in units)
        file.flush()
        return tidy(Path(file.name), units[0], "-w").returncode == 0


def is_clean(unit: Unit) -> bool:
    result = tidy(unit.file, unit)
    if result.returncode != 0:
        print(result.stdout, end="", flush=True)
    return result.returncode == 0


def count_findings(units: list[Unit]) -> int:
    """How many of a bundle's files are not clean."""
    marker = CLEAN / hashlib.sha256("".join(map(fingerprint, units)).encode()).hexdigest()
    if not marker.exists() and (len(units) == 1 or not are_clean_together(units)):
        if unclean := sum(not is_clean(unit) for unit in units):
            return unclean
        if len(units) > 1:
            print(f"note: the bundle of {units[0].file} is clean only file by file, which is slow")
    marker.touch()
    return 0


def in_bundles(units: list[Unit]) -> list[list[Unit]]:
    alike: dict[tuple[str, ...], dict[Path, Unit]] = {}
    for unit in units:
        alike.setdefault(unit.compiler, {})[unit.file] = unit
    bundles = [[group[file] for file in files]
               for group in alike.values() for files in bundle(group)]
    return sorted(bundles, key=len, reverse=True)


def main(build: Path, only: set[Path]) -> int | str:
    units = [unit for unit in read_units(build) if not only or unit.file in only]
    if unknown := only - {unit.file for unit in units}:
        return f"{build} does not compile {min(unknown)}"
    CLEAN.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = sum(pool.map(count_findings, in_bundles(units)))
    return f"clang-tidy: {failures} of {len(units)} files have findings" if failures else 0


if __name__ == "__main__":
    paths = [Path(argument).resolve() for argument in sys.argv[1:]]
    sys.exit(main(paths[0], set(paths[1:])) if paths else __doc__)
