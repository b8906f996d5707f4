"""surface.py COMMAND: adds what a build offers to the lists in tests/surface.

The lists hold what has been promised: commands, flags, variables and C functions. The tests
fail if an entry is gone, so this never removes one.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LISTS = ROOT / "tests/surface"

_VARIABLE = re.compile(
    r'"((?:RAILYARD|S3|AWS|SCR|AXL|SLURM|PBS|FLUX|PALS|PMI|OMPI|MV2|MPI)_[A-Z0-9_]+'
    r'|(?:LOCAL_|GROUP_)?(?:RANK|WORLD_SIZE))"')
# Between Railyard's own programs and libraries, which are always of one build.
_PRIVATE = re.compile(r"RAILYARD_HOST_ORDER$|railyard::(axl|internal)::|railyard_il_reader$")
_STRING = "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >"
_STRING_VIEW = "std::basic_string_view<char, std::char_traits<char> >"


def _output(*words: str | Path) -> str:
    return subprocess.check_output(words, text=True)


def _flags_in(text: str) -> set[str]:
    return {flag for pair in re.findall(r"^  (?:(-\w), )?(--[\w-]+)", text, re.M)
            for flag in pair if flag}


def commands(program: Path) -> set[str]:
    listing = _output(program, "--help").split("\nCommands:\n")[1].split("\n\n")[0]
    return set(re.findall(r"^  ([a-z][a-z0-9-]*(?: [a-z][a-z0-9-]*)?)", listing, re.M))


def common_flags(program: Path) -> set[str]:
    return _flags_in(_output(program, "--help"))


def flags(program: Path) -> set[str]:
    """As "save --name", or as "--json" alone for one that every command takes."""
    common = common_flags(program)
    return common | {f"{command} {flag}" for command in commands(program)
                     for flag in _flags_in(_output(program, "help", *command.split())) - common}


def variables(program: Path) -> set[str]:
    """One for each setting, and those that the source reads by name."""
    settings = _flags_in(_output(program, "--help").split("\nSettings")[1])
    return {f"RAILYARD_{flag[2:].upper().replace('-', '_')}" for flag in settings} | {
        name for source in (ROOT / "src").rglob("*.?pp")
        for name in _VARIABLE.findall(source.read_text()) if not _PRIVATE.match(name)}


def libraries(program: Path) -> list[Path]:
    return sorted((program.parents[1] / "lib").rglob("librailyard*.so"))


def exports(library: Path) -> set[str]:
    listing = _output("nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", library)
    return set(listing.replace(_STRING, "std::string").replace(_STRING_VIEW, "std::string_view")
               .replace(" >", ">").splitlines())


def symbols(library: Path) -> set[str]:
    """Without virtual tables and type information: whoever needs those has a copy."""
    return {name for name in exports(library)
            if not _PRIVATE.match(name) and not name.startswith(("typeinfo ", "vtable "))}


def offered(program: Path) -> dict[str, set[str]]:
    """By the name of the list."""
    return {"commands": commands(program), "flags": flags(program), "variables": variables(program),
            **{library.stem: set(filter(str.isidentifier, symbols(library)))
               for library in libraries(program)}}


def promised(name: str) -> set[str]:
    path = LISTS / f"{name}.txt"
    return set(path.read_text().splitlines()) if path.exists() else set()


def main(program: Path) -> None:
    for name, entries in offered(program).items():
        if new := entries - promised(name):
            lines = sorted(promised(name) | new)
            (LISTS / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))
            print(f"{name}: {len(new)} added")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
