"""bundles.py FILE...: sorts C++ sources into bundles, and prints each on a line, joined by ";".

Most of the time that a file takes to compile or to check goes to its headers. A bundle is one
translation unit, which pays for them once. Files whose private names would clash are kept apart.
Names are found by their look in formatted code, so whoever uses a bundle must be ready to fall back
on its files.
"""

import re
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INCLUDE_FOLDERS = (ROOT / "include", ROOT / "src", ROOT / "tests/unit")
MOST_FILES = 32

UNNAMED_NAMESPACE = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.M | re.S)
DECLARATION = re.compile(
    r"^(?:(?:class|struct|enum class|enum|union) (?:\w+_API )?(\w+)"
    r"|(?!using \w*::|namespace |template |TEST)[\w\[][^=({;\n]*?(?<![\w:])(\w+) ?[=({;\[])", re.M)
# These reach into the files that follow.
LEAK = re.compile(r'^(#define|#undef|extern "C"|using namespace|using std::\w*literals)', re.M)


def declared(text: str) -> set[str]:
    return {kind or other for kind, other in DECLARATION.findall(text)}


@cache
def private_names(file: Path) -> set[str]:
    return declared("\n".join(UNNAMED_NAMESPACE.findall(file.read_text())))


@cache
def visible_names(file: Path) -> set[str]:
    text = file.read_text()
    headers = (folder / name for name in re.findall(r'^#include "(.+)"', text, re.M)
               for folder in INCLUDE_FOLDERS)
    return declared(text).union(*(visible_names(each) for each in headers if each.exists()))


def get_along(one: Path, other: Path) -> bool:
    return not any(private_names(first) & visible_names(second) or LEAK.search(first.read_text())
                   for first, second in ((one, other), (other, one)))


def bundle(files: Iterable[Path]) -> list[list[Path]]:
    """A bundle keeps to one layer, so that a new file disturbs no other layer's cached results."""
    layers: dict[tuple[str, ...], list[list[Path]]] = {}
    for file in sorted(files):
        bundles = layers.setdefault(file.relative_to(ROOT).parts[:2], [])
        for members in bundles:
            if len(members) < MOST_FILES and all(get_along(file, each) for each in members):
                members.append(file)
                break
        else:
            bundles.append([file])
    return [members for bundles in layers.values() for members in bundles]


if __name__ == "__main__":
    given = {Path(argument).resolve(): argument for argument in sys.argv[1:]}
    for members in bundle(given):
        print(";".join(given[file] for file in members))
