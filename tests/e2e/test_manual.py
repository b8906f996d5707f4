"""The manual is true: its commands run, the flags that it names exist, and its links lead there."""

import grp
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from harness.command import Exit
from harness.hosts import with_program, write_script
from harness.installing import install
from harness.manual import PAGES, ROOT, TUTORIALS, Stage, blocks, program_of, prose_of
from harness.needs import need
from harness.trees import contents, make_tree, noise
from lab import testbed
from lab.job import OPEN_MPI
from tools import surface

RUN = {"railyard", "srun", "pdsh", "export", "tar", "dd", "cc", "mpicc", "mpifort", "mpirun",
       "python3", "h5dump", "exec"}
NOT_RUN = {
    "builds or tests the project": {"./dev", "cmake", "pip", "python3 -m", "conda"},
    "changes the host": {"sudo", "sysctl", "ip"},
    "is tried in test_lab.py, test_install.py or test_run.py": {
        "lab/lab", "module", "sbatch", "qsub"},
    "needs MLPerf Storage, which is not packaged": {"python -m"},
}
KNOWN = RUN.union(*NOT_RUN.values())
# A tutorial's steps build on each other, so they run as one script.
STEPS = [block for block in blocks() if block.page in TUTORIALS and block.language == "console"]
SHELL = [block for block in blocks() if block.language in ("", "sh", "console")
         and block not in STEPS
         and program_of(block.commands[0]) in KNOWN]
SCRIPTS = [block for block in SHELL if program_of(block.commands[0]) in RUN]
GROUP = grp.getgrgid(os.getgid()).gr_name
FILES = {"config.json": b"{}", "ranks/7/state": b"7" * 70_000, "ranks/8/state": b"8"}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    install(folder, "railyard")
    return folder


@pytest.fixture
def stage(railyard, s3, prefix, tmp_path):
    (tmp_path / ".local").mkdir()
    (tmp_path / ".local/lib").symlink_to(prefix / "lib")
    for folder in ("checkpoint", "nvme/step-100", "nvme/step-200", "lustre/step-100"):
        make_tree(tmp_path / folder, FILES)
    for folder in ("dev/shm", "tmp", "home", "gpfs"):
        (tmp_path / folder).mkdir(parents=True)
    return Stage(railyard.with_env(
        **OPEN_MPI, PATH=f"{prefix}/bin:{os.environ['PATH']}",
        PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig"), s3)


def save_what_is_read(stage, script):
    """A container that the script does not begin by writing has an earlier run's version."""
    for container in set(re.findall(r"(?<= )(?:s3://bucket/|/lustre/)?run42", script)):
        first = next(line for line in script.splitlines() if f" {container}" in line)
        if not re.search(r"railyard (save|cont create) ", first):
            local = "srun railyard save --collective --node-local"
            stage.run(f"{local if '--node-local' in first else 'railyard save'} "
                      f"/nvme/step-100 {container} --name step-100")


def provide_programs(stage, script):
    """The user's own files, which a page names but does not show."""
    home = stage.home
    if re.search(r"mpi(cc|fort|run)", script):
        need(shutil.which("ompi_info") is not None, "Open MPI")
    for word, name, source in [
            ("railyard-scr", "app.c", "examples/heat.c"),
            ("railyard-scr", "app.f90", "tests/e2e/scr/caller.f90"),
            ("railyard-axl", "flush.c", "tests/e2e/manual/flush.c"),
            ("railyard-mpiio", "app.c", "tests/e2e/manual/shared_file.c")]:
        if word in script:
            shutil.copy(ROOT / source, home / name)
    if "progress.c" in script:
        (home / "progress.c").write_text(stage.here(whole_program("files.md", "#include")))
    if "./unchanged" in script:
        stage.run("mpicc app.c -o unchanged")
    if "input.tar" in script:
        stage.run("tar -cf input.tar -C /nvme step-100")
    write_script(home / "train", 'test -d "$2" && touch "$4/out"')
    write_script(home / "simulate", 'test "$1" = input.deck')
    (home / "in").write_bytes(noise(300_000))


def with_new_hdf5(stage, script):
    """The script, with the HDF5 first on PATH that the plug-in was built for."""
    cache = Path(stage.railyard.executable).parents[1] / "CMakeCache.txt"
    folder = re.search("RAILYARD_HDF5_PLUGIN_FOR:.*=(.+)", cache.read_text())
    need(folder is not None, "HDF5 1.14")
    (stage.home / "hdf5").symlink_to(folder[1])
    (stage.home / "unchanged.py").write_text(
        "import h5py\nwith h5py.File('fields/step-7.h5', 'w') as file: file['x'] = 7\n")
    return f"PATH=~/hdf5/bin:$PATH\n{script}"


def begin_a_save(stage, gateway, large):
    """Leaves it unfinished, and returns its id."""
    gateway.stall_after(1)
    container = stage.here("s3://bucket/run42")
    job = stage.railyard.via(gateway).start("save", large, container)
    job.wait_until(lambda: stage.railyard.json("transfers", container))
    job.process.terminate()
    job.finish(Exit.TERMINATED)
    return stage.railyard.json("transfers", container)[0]["id"]


@pytest.mark.parametrize("block", SCRIPTS, ids=str)
def test_the_commands_run(stage, request, block):
    script = "\n".join(line for line in block.commands if program_of(line) in RUN)
    if "railyard mount" in script:
        request.getfixturevalue("mount")
    save_what_is_read(stage, script)
    provide_programs(stage, script)
    if "HDF5_DRIVER" in script:
        script = with_new_hdf5(stage, script)
    if "$SLURM_JOB_UID" in script:
        script = f"SLURM_JOB_UID={os.getuid()}\n{script}"
    if "--spares" in script:
        script = f"export SLURM_JOB_NODELIST=node[0-1] SCR_CACHE_BASE=/dev/shm\n{script}"
    if "--cancel" in script:
        script = script.replace("3f9c2a", begin_a_save(
            stage, request.getfixturevalue("gateway"), request.getfixturevalue("large")))
    if script.endswith("--foreground &"):
        folder = script.split()[-3]
        script += (f"\nuntil mountpoint -q {folder}; do kill -0 $!; sleep 0.05; done"
                   f"\nrailyard unmount {folder}; wait $!")
    stage.run(script.replace("--group climate", f"--group {GROUP}"))


def shape(text):
    return re.sub(r"[\d.]+( [KMG]?i?B)?", "N", " ".join(text.split()))


def test_the_readme_shows_what_the_commands_print(stage):
    (block,) = (block for block in SCRIPTS if block.page.name == "README.md" and "$ " in block.text)
    shown = re.sub(r"^\$ .*\n", "", block.text, flags=re.M)
    assert shape(stage.run("\n".join(block.commands))) == shape(shown)


def follow_tutorial(user, page, example):
    """Every command succeeds, and the lines that the page shows are printed, in that order."""
    shutil.copy(ROOT / "examples" / example, user.environment["HOME"])
    steps = [block for block in STEPS if block.page.name == page]
    script = "\n".join(command for block in steps for command in block.commands)
    printed = replace(user, executable="bash")("-c", f"exec 2>&1; set -eo pipefail\n{script}").text
    remaining = map(shape, printed.splitlines())
    for line in "".join(block.text for block in steps).splitlines():
        if not line.startswith("$ ") and line != "...":
            assert shape(line) in remaining, f"{line!r} is missing from:\n{printed}"


def test_the_simulation_tutorial_runs(stage):
    need(shutil.which("ompi_info") is not None, "Open MPI")
    follow_tutorial(stage.railyard, "tutorial-simulation.md", "heat.c")


def test_the_training_tutorial_runs(torch, prefix):
    user = torch.command.with_env(PATH=f"{prefix}/bin:{os.environ['PATH']}")
    with testbed.reserved_port() as port:
        user = with_program(user, "torchrun", f"exec {user.executable} -m torch.distributed.run "
                                              f'--master-addr=127.0.0.1 --master-port={port} "$@"')
        follow_tutorial(user, "tutorial-training.md", "train.py")


def test_every_tutorial_is_followed():
    assert [page.stem for page in TUTORIALS] == ["tutorial-simulation", "tutorial-training"]


def whole_program(page, start):
    return next(block.text for block in blocks()
                if block.page.name == page and block.text.startswith(start))


def test_the_library_example_runs(stage):
    (stage.home / "main.cpp").write_text(stage.here(whole_program("library.md", "#include")))
    assert stage.run("c++ -std=c++20 main.cpp $(pkg-config --cflags --libs railyard); ./a.out"
                     ).endswith("step-100\n")
    assert contents(stage.home / "nvme/restart") == contents(stage.home / "nvme/step-100")


def test_the_python_example_runs(stage, python):
    stage.run("railyard cp -r /nvme/step-100 s3://bucket/data")
    printed = python.start(stage.here(whole_program("python.md", "import railyard"))).finish().text
    assert printed.splitlines() == ["['step-100']", "{}"]


def test_no_command_escapes_these_tests():
    """A new program belongs in RUN, or in NOT_RUN with the reason."""
    assert [(str(block), line) for block in SHELL for line in block.commands
            if program_of(line) not in KNOWN] == []
    assert [str(block) for block in blocks()
            if block not in SCRIPTS + STEPS and block.language != "python"
            and any(re.search(r"(^| )railyard [a-z]", line) and program_of(line) != "lab/lab"
                    for line in block.commands)] == []


def test_the_commands_and_flags_in_the_text_exist(railyard):
    executable = Path(railyard.executable)
    commands, flags = surface.commands(executable), surface.flags(executable)
    groups = {command.split()[0] for command in commands}
    for page in PAGES:
        for code in re.findall(r"`([^`]+)`", prose_of(page)):
            words = re.sub(r"^railyard ", "", code).split()
            if code.startswith("railyard ") and words[0].islower():
                assert words[0] in groups, (page.name, code)
            for command in commands & {words[0], " ".join(words[:2])}:
                for flag in re.findall(r"(?<![\w-])--[\w-]+", code):
                    assert flags & {flag, f"{command} {flag}"}, (page.name, code)


def anchors_of(page):
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", prose_of(page), re.M)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
    assert page.name == "README.md" or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()


@pytest.mark.parametrize("purged, restore, versions", [
    ("step-100/weights", Exit.DAMAGED, Exit.OK),
    (".railyard/data/*/tree-*", Exit.DAMAGED, Exit.OK),
    (".railyard/log/*[12]/record", Exit.OK, Exit.OK),
    (".railyard/log/*/record", Exit.DAMAGED, Exit.DAMAGED),
    (".railyard", Exit.DAMAGED, Exit.NOT_FOUND),
])
def test_a_purge_never_passes_for_a_first_run(railyard, tmp_path, sharded, out, purged, restore,
                                              versions):
    railyard("save", sharded, "run42", "--name", "step-100")
    paths = list((tmp_path / "run42").glob(purged))
    assert paths
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    railyard("restore", "run42", out, "--if-exists", code=restore)
    railyard("versions", "run42", code=versions)
