"""What the stand-in for s3dlio arranges so that mlpstorage runs unchanged."""

import json
from pathlib import Path

import pytest

from harness.places import Place
from harness.python import Python

GATEWAYS = "http://127.0.0.{1..4}:9"
SHOW_ENDPOINT = "import os, s3dlio; print(os.environ.get('AWS_ENDPOINT_URL'))"

# Like Open MPI on another host, it gives two ranks only what it is told to.
MPIRUN = """if True:
    import os, subprocess, sys
    arguments, sent = sys.argv[1:], {}
    while arguments[0] == "-x":
        sent[arguments[1]] = os.environ[arguments[1]]
        del arguments[:2]
    assert arguments[:2] == ["-n", "2"]
    for rank in "01":
        subprocess.run(arguments[2:], env={**sent, "OMPI_COMM_WORLD_LOCAL_RANK": rank}, check=True)
"""

MLPSTORAGE = """if True:
    import os, shlex, subprocess, sys
    os.environ["S3_ENDPOINT_URIS"] = sys.argv[1]  # As if from its .env file.
    rank = "import json, os, s3dlio; print(json.dumps([s3dlio.__name__, dict(os.environ)]))"
    with open("run.stderr.log", "w") as log:
        subprocess.run([*shlex.split(os.environ["MPI_RUN_BIN"]), "-n", "2", sys.executable, "-c",
                        rank], stderr=log, check=True)
"""


@pytest.mark.parametrize("variables, expected", [
    ({"S3_ENDPOINT_URIS": GATEWAYS}, GATEWAYS),
    ({"RAILYARD_ENDPOINTS": GATEWAYS}, GATEWAYS),
    ({"S3_ENDPOINT_URIS": GATEWAYS, "AWS_ENDPOINT_URL": "http://[::1]:9"}, "http://[::1]:9"),
])
def test_dlio_finds_the_endpoint_that_it_demands(python: Python, variables: dict[str, str],
                                                 expected: str) -> None:
    command = python.command.with_env(**{"S3_ENDPOINT_URIS": "", **variables})
    result = command("-m", "railyard.s3dlio", command.executable, "-c", SHOW_ENDPOINT)
    assert result.stdout.decode().strip() == expected


def test_ranks_on_other_hosts_get_railyard_and_say_so(python: Python, tmp_path: Path) -> None:
    (tmp_path / "mpirun.py").write_text(MPIRUN)
    command = python.command.with_env(MPI_RUN_BIN=f"{python.command.executable} mpirun.py",
                                      RAILYARD_MEMORY="64MiB", RAILYARD_NODE="first")
    result = command("-m", "railyard.s3dlio", command.executable, "-c", MLPSTORAGE, GATEWAYS)
    ranks = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(ranks) == 2
    for module, variables in ranks:
        assert module == "railyard.s3dlio" and "RAILYARD_NODE" not in variables
        assert (variables["S3_ENDPOINT_URIS"], variables["RAILYARD_MEMORY"]) == (GATEWAYS, "64MiB")
    assert result.stderr.count("unofficial") == 1
    assert (tmp_path / "run.stderr.log").read_text().count("unofficial") == 1


def test_checkpoints_are_found_after_mlpstorage_has_cut_their_scheme(python: Python,
                                                                     s3: Place) -> None:
    s3.write("checkpoints/step1/state.pt", b"weights")
    python("""
        from railyard import s3dlio
        cut = args[0].removeprefix("s3://")
        doubled = f"s3://{cut.split('/')[0]}/{cut}"
        assert s3dlio.list(doubled, recursive=True) == []
        with raises(FileNotFoundError):
            s3dlio.get_range(cut + "/step1/state.pt", 1, 5)

        os.environ["MLPSTORAGE_CHECKPOINT_URI_SCHEME"] = "s3"
        assert s3dlio.list(doubled, recursive=True) == [doubled + "/step1/state.pt"]
        assert s3dlio.list(doubled + "/step2", recursive=True) == []
        for folder in (cut, args[0]):
            assert s3dlio.get_range(folder + "/step1/state.pt", 1, 5) == b"eight"
    """, s3 / "checkpoints")
