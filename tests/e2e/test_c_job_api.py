"""job.h, as a C program under MPI uses it."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from harness.command import Railyard
from harness.installing import install
from harness.needs import need
from harness.places import Place
from lab.job import OPEN_MPI


def test_buffers_come_back_on_other_ranks(railyard: Railyard, s3: Place, tmp_path: Path) -> None:
    need(shutil.which("ompi_info") is not None, "Open MPI")
    program = tmp_path / "buffers"
    subprocess.check_call(["mpicc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror",
                           Path(__file__).parent / "scr/buffers.c", "-o", program,
                           *install(tmp_path / "installed", "railyard")])
    command = replace(railyard, executable=str(program)).with_env(**OPEN_MPI)
    said = [command.under("mpirun", "-n", ranks)(s3 / "run", threads, "3").text
            for ranks, threads in (("3", "0"), ("2", "1"), ("4", "1"))]
    assert said == ["none\n", "step-3\n", "step-6\n"]
    assert railyard.json("versions", s3 / "run")[-1]["attributes"] == {"by": "c"}
