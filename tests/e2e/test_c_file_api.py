"""fs.h, as a C program uses it."""

import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from harness.command import PATIENCE_S, Railyard
from harness.installing import install
from harness.places import Place
from harness.trees import make_tree

HERE = Path(__file__).parent
ON_CLOSE, WRITE_BACK, ON_REQUEST = 0, 4, 8


@pytest.fixture(scope="module")
def contract(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("contract")
    subprocess.check_call(["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror",
                           HERE / "fs/contract.c", "-o", folder / "contract",
                           *install(folder, "railyard")])
    return folder / "contract"


def test_the_contract(railyard: Railyard, contract: Path, store: Place, small: Path) -> None:
    railyard("save", small, store / "box", "--name", "first")
    replace(railyard, executable=str(contract))(store / "box")


def test_random_calls_and_crashes(railyard: Railyard, store: Place, tmp_path: Path) -> None:
    library = Path(railyard.executable).parents[1] / "lib/librailyard.so"
    model = make_tree(tmp_path / "model", {})
    for seed, flags in enumerate([ON_CLOSE, ON_REQUEST, WRITE_BACK, ON_REQUEST]):
        result = subprocess.run(
            [sys.executable, HERE / "fs/random_calls.py", library, store / "box", model, str(flags),
             f"{seed} {type(store).__name__}"],
            env={**railyard.environment, "PYTHONPATH": f"{HERE}:{HERE.parents[1]}"},
            capture_output=True, text=True, timeout=PATIENCE_S)
        assert result.returncode == -signal.SIGKILL, result.stderr
