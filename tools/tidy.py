"""tidy.py BUILD_FOLDER [FILE...]: runs clang-tidy on what it has not yet found clean.

A clean result is remembered in the user's cache, under a hash of all that could change it: the
tool, its configuration, the compiler's flags, and the contents of the file and of its headers.
The checkout's own location is left out, so that checkouts share results.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parents[1]
CLEAN = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "railyard" / "tidy"

# The analyzer's default depth costs several times the rest of the run, and far more in tests.
PRODUCT_OPTIONS = [f"--extra-arg={word}"
                   for word in ("-Xclang", "-analyzer-config", "-Xclang", "mode=shallow")]
TEST_OPTIONS = ["--checks=-clang-analyzer-*"]


@dataclass(frozen=True)
class Unit:
    file: Path
    directory: str
    compiler: list[str]  # The command, without its output.

    @property
    def options(self) -> list[str]:
        return TEST_OPTIONS if self.file.is_relative_to(ROOT / "tests") else PRODUCT_OPTIONS


def read_units(build: Path) -> list[Unit]:
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        output = words.index("-o")
        file = Path(entry["file"]).resolve()
        units[file] = Unit(file, entry["directory"], words[:output] + words[output + 2:])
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
    rule = subprocess.check_output([*unit.compiler, "-M"], cwd=unit.directory, text=True)
    _target, *inputs = shlex.split(rule.replace("\\\n", " "))
    facts = [tool_and_configuration(unit.file.parent), *unit.options, *unit.compiler,
             *(digest(Path(unit.directory, name)) for name in inputs)]
    return hashlib.sha256("\0".join(facts).replace(str(ROOT), "").encode()).hexdigest()


def is_clean(unit: Unit, build: Path) -> bool:
    marker = CLEAN / fingerprint(unit)
    if marker.exists():
        return True
    result = subprocess.run([TIDY, "--quiet", "-p", str(build), *unit.options, str(unit.file)],
                            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        print(result.stdout, end="", flush=True)
        return False
    marker.touch()
    return True


def main(build: Path, only: set[Path]) -> int | str:
    units = [unit for unit in read_units(build) if not only or unit.file in only]
    if unknown := only - {unit.file for unit in units}:
        return f"{build} does not compile {min(unknown)}"
    CLEAN.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(lambda unit: is_clean(unit, build), units)).count(False)
    return f"clang-tidy: {failures} of {len(units)} files have findings" if failures else 0


if __name__ == "__main__":
    paths = [Path(argument).resolve() for argument in sys.argv[1:]]
    sys.exit(main(paths[0], set(paths[1:])) if paths else __doc__)
