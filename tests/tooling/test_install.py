"""An installed tree, once moved elsewhere, serves outside programs with an empty environment."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tools import surface

BUILD = Path(os.environ.get("RAILYARD_TEST_COMMAND", "build/release/bin/railyard")).parents[1]
CONSUMER = Path(__file__).parent / "consumer"


def output(*command, env=None):
    return subprocess.check_output(command, env=env, text=True)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    output("cmake", "--install", BUILD, "--prefix", folder / "first")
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


def help_of(prefix, *command):
    return output(prefix / "bin/railyard", "help", *command)


def test_the_manual_page_has_what_the_help_has(prefix):
    shown = subprocess.run(["man", "--warnings", "railyard"], capture_output=True, text=True, env={
        "PATH": f"{prefix}/bin:/usr/bin:/bin", "MANWIDTH": "400", "LC_ALL": "C.UTF-8"})
    assert (shown.returncode, shown.stderr) == (0, "")
    page = " ".join(shown.stdout.split())
    for command in surface.commands(prefix / "bin/railyard"):
        own_help = help_of(prefix, *command.split()).split("Flags of every command:")[0]
        for line in own_help.splitlines()[1:]:
            assert line in ("Flags:", "Examples:") or " ".join(line.split()) in page
    assert "--retry-count N, RAILYARD_RETRY_COUNT" in page and "10 outcome unknown" in page


def completions(prefix, *words):
    """The last word is the one under the cursor."""
    script = """set -u; source "$0"; COMP_WORDS=(railyard "$@"); COMP_CWORD=$#; COMPREPLY=()
                _railyard; echo "${COMPREPLY[@]}" """
    return output("bash", "-c", script, prefix / "share/bash-completion/completions/railyard",
                  *words).split()


@pytest.mark.parametrize("words, expected", [
    (["sa"], ["save"]),
    (["help", "res"], ["restore"]),
    (["ne"], ["net"]),
    (["net", ""], ["check", "show"]),
    (["--memory", "1G", "net", "--quiet", "c"], ["check"]),
    (["--memory", "=", "1G", "sa"], ["save"]),
    (["--name", "net", "sa"], ["save"]),
    (["save", "a", "b", "--repl"], ["--replace"]),
    (["restore", "--repl"], []),
    (["pool", "create", "--quo"], ["--quota"]),
    (["--retry"], ["--retry-count"]),
    (["save", ""], []),
    (["save", "--name", "--"], []),
    (["cp", "--", "--rec"], []),
    (["$(echo", "a]", "--retry"], ["--retry-count"]),
])
def test_completion(prefix, words, expected):
    assert completions(prefix, *words) == expected


def test_completion_has_every_flag(prefix):
    assert {f"{command} {flag}" for command in surface.commands(prefix / "bin/railyard")
            for flag in completions(prefix, *command.split(), "--")} >= {
        flag for flag in surface.flags(prefix / "bin/railyard") if " --" in flag}


@pytest.mark.parametrize("linked", [False, True])
def test_the_modulefile_finds_the_moved_tree(prefix, tmp_path, linked):
    modules = prefix / "share/modulefiles"
    if linked:
        (tmp_path / "railyard").mkdir()
        (tmp_path / "railyard/site").symlink_to(next(modules.glob("railyard/*")))
    script = """source /usr/share/modules/init/bash; module use "$0"; module load railyard
                command -v railyard; realpath "$(pkg-config --variable=prefix railyard)" """
    found = output("bash", "-c", script, tmp_path if linked else modules,
                   env={"PATH": "/usr/bin:/bin"})
    assert found.split() == [f"{prefix}/bin/railyard", str(prefix)]


def test_the_debian_package_runs_and_names_what_it_needs(tmp_path):
    output("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("railyard_*.deb")
    needed = {entry.split()[0] for entry in output("dpkg-deb", "-f", package, "Depends").split(",")}
    assert needed >= {"libc6", "libcurl4", "libhwloc15", "libisal2"}
    assert not any(name.endswith("-dev") or "railyard" in name for name in needed)

    output("dpkg-deb", "--extract", package, tmp_path / "root")
    version = output("dpkg-deb", "-f", package, "Version")
    assert output(tmp_path / "root/usr/bin/railyard", "--version", env={}) == f"railyard {version}"
