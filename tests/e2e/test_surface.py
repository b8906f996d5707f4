"""What has been released stays. Additions pass; `./dev surface` puts them on the lists."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness.needs import need
from tools import surface

PROGRAM = Path(os.environ.get("RAILYARD_TEST_COMMAND", ""))
LIBRARIES = [path.stem for path in sorted(surface.LISTS.glob("lib*.txt"))]
ADVICE = "these are listed in tests/surface, so users rely on them"


def library_named(name: str) -> Path:
    found = [library for library in surface.libraries(PROGRAM) if library.stem == name]
    need(bool(found), f"{name}, and what it is built on")
    return found[0]


@pytest.mark.parametrize("offered", [surface.commands, surface.flags, surface.variables])
def test_no_command_flag_or_variable_has_gone(offered):
    promised = surface.promised(offered.__name__)
    assert promised
    assert promised - offered(PROGRAM) == set(), ADVICE


@pytest.mark.parametrize("name", LIBRARIES)
def test_no_symbol_has_gone(name):
    assert surface.promised(name) - surface.symbols(library_named(name)) == set(), ADVICE


def test_libraries_export_nothing_of_the_libraries_that_they_use():
    own = re.compile(r"\w+$|((typeinfo|typeinfo name|vtable) for )?railyard::")
    modules = PROGRAM.parents[1].glob("python/railyard/*.so")
    assert {(library.name, name) for library in [*surface.libraries(PROGRAM), *modules]
            for name in surface.exports(library) if not own.match(name)} == set()


def test_the_core_exports_only_names_that_its_headers_declare():
    headers = "".join(map(Path.read_text, (surface.ROOT / "include").rglob("*.h*")))
    words = {word for name in surface.symbols(library_named("librailyard"))
             for word in re.findall(r"\w+", re.split(r"[(\[]", name)[0])}
    assert words - set(re.findall(r"\w+", headers)) == set()


@pytest.mark.parametrize("name", ["librailyard_axl", "librailyard_axl_mpi", "librailyard_hdf5",
                                  "librailyard_il", "librailyard_mpiio", "librailyard_scr"])
def test_a_c_interface_keeps_its_soname(name):
    dynamic = subprocess.check_output(["readelf", "--dynamic", library_named(name)], text=True)
    assert f"[{name}.so.0]" in dynamic
