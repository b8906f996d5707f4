"""check_layers.py [ROOT]: checks that each layer includes only from itself and those below it."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Lowest first. The public headers stand below everything, so they can expose nothing private.
LAYERS = (
    "include/railyard", "src/base", "src/io", "src/net", "src/store", "src/cluster", "src/data",
    "src/transfer", "src/container", "src/checkpoint", "src/fs", "src/launch", "src/api",
    "src/front",
)
# Front ends only translate, so they do not see the layers that hold logic.
OPEN_TO_FRONT_ENDS = (
    "include/railyard", "src/base", "src/launch", "src/fs/internal.hpp",
    "src/checkpoint/internal.hpp", "src/api/posix_status.hpp", "src/front",
)
KEPT_APART = ("src/store/posix", "src/store/s3")

SUFFIXES = {".c", ".cpp", ".h", ".hpp"}
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')


def folder_of(file: Path, folders: tuple[str, ...]) -> str | None:
    return next((folder for folder in folders if file.is_relative_to(folder)), None)


def includes(root: Path, file: Path) -> Iterator[tuple[int, Path]]:
    """The line and the target of each include of a file of the project."""
    for number, line in enumerate((root / file).read_text().splitlines(), start=1):
        if match := INCLUDE.match(line):
            found = (Path(os.path.normpath(base / match[1]))
                     for base in (file.parent, Path("src"), Path("include")))
            if target := next((path for path in found if (root / path).is_file()), None):
                yield number, target


def may_include(file: Path, target: Path) -> bool:
    layer, target_layer = folder_of(file, LAYERS), folder_of(target, LAYERS)
    if not layer or not target_layer or LAYERS.index(target_layer) > LAYERS.index(layer):
        return False
    if layer == "src/front":
        return folder_of(target, OPEN_TO_FRONT_ENDS) is not None
    side, target_side = folder_of(file, KEPT_APART), folder_of(target, KEPT_APART)
    return not side or not target_side or side == target_side


def violations(root: Path) -> Iterator[str]:
    for path in sorted([*root.glob("include/**/*"), *root.glob("src/**/*")]):
        file = path.relative_to(root)
        if file.suffix not in SUFFIXES:
            continue
        if not folder_of(file, LAYERS):
            yield f"{file}: is in no layer"
            continue
        for number, target in includes(root, file):
            if not may_include(file, target):
                yield f"{file}:{number}: may not include {target}"


if __name__ == "__main__":
    project = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[1]
    sys.exit("\n".join(violations(project)) or 0)
