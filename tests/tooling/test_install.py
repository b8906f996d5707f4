"""An installed tree, once moved elsewhere, serves outside programs with an empty environment."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

CONSUMER = Path(__file__).parent / "consumer"


def output(*command, env=None):
    return subprocess.check_output(command, env=env, text=True)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    build = Path(os.environ["RAILYARD_TEST_COMMAND"]).parents[1]
    folder = tmp_path_factory.mktemp("install")
    output("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def build_with_cmake(prefix, folder):
    output("cmake", "-GNinja", "-S", CONSUMER, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", folder)


def build_with_pkg_config(prefix, folder):
    flags = output("pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/railyard.pc")
    output("c++", "-std=c++20", CONSUMER / "main.cpp", "-o", folder / "consumer",
           *shlex.split(flags))


@pytest.mark.parametrize("build", [build_with_cmake, build_with_pkg_config])
def test_a_program_saves_what_the_installed_command_restores(prefix, tmp_path, build):
    source, container, restored = (tmp_path / name for name in ("source", "run", "restored"))
    source.mkdir()
    (source / "weights").write_text("0.25")
    build(prefix, tmp_path)

    assert output(tmp_path / "consumer", source, container, env={}) == "step-1"
    output(prefix / "bin/railyard", "restore", container, restored, env={})
    assert (restored / "weights").read_text() == "0.25"


def test_the_command_does_not_load_the_library_from_the_build_tree(prefix):
    loaded = output("ldd", prefix / "bin/railyard")
    assert all(str(prefix) in line for line in loaded.splitlines() if "librailyard" in line)
