"""A careless user's random steps, after each of which the promises must hold.

RAILYARD_TEST_SEEDS chooses other seeds: "17", or "0-199". A failure's output lists its steps.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec

import pytest

from harness.careless_editor import CarelessEditor
from harness.careless_user import CarelessUser, Layout
from harness.command import Railyard
from harness.gateway import Gateway
from harness.history_model import DONE, KEPT, PROVED, WHOLE
from harness.mounting import Mounter
from harness.needs import need
from harness.places import Prefix
from harness.python import Python

STEPS = 30
LAYOUTS = {"folder": Layout(), "s3": Layout(is_in_s3=True), "packed": Layout(pack=True),
           "S1": Layout("S1"), "RP_2": Layout("RP_2", tolerance=1),
           "EC_2P1": Layout("EC_2P1", tolerance=1, pack=True)}

# The promise that it breaks, the step that shows it, and shell code to run before "$0" "$@".
PLANTED_FAULTS = {
    "a restore takes equal sizes and CRCs as proof": (DONE, "restore", """
        if [ "$1" = restore ] && [ -f "$3/field.zarr/c/0" ]; then
          cp "$3/field.zarr/c/0" chunk && "$0" "$@" && cp chunk "$3/field.zarr/c/0"; exit
        fi"""),
    "a save commits without one of its files": (WHOLE, "save", """
        if [ "$1" = save ] && [ -f "$2/mapped" ]; then
          mv "$2/mapped" aside; "$0" "$@"; status=$?; mv aside "$2/mapped"; exit $status
        fi"""),
    "a save lets an empty folder replace a checkpoint": (KEPT, "save_badly", """
        [ "$1" != save ] || set -- "$@" --allow-empty"""),
    "a prune keeps too few": (KEPT, "prune", """
        case $1$3 in prune--keep=[23]) set -- prune "$2" --keep=1;; esac"""),
    "a missing file system counts as a first run": (PROVED, "start_unmounted", """
        case "$*" in restore*--if-exists) [ -d scratch/project ] || exit 0;; esac"""),
}


def seeds() -> range:
    first, _, last = os.environ.get("RAILYARD_TEST_SEEDS", f"0-{len(LAYOUTS) - 1}").partition("-")
    return range(int(first), int(last or first) + 1)


@pytest.fixture(autouse=True)
def _h5py() -> None:
    need(bool(find_spec("h5py")), "h5py")


@pytest.mark.parametrize("seed, layout", [
    (seed, list(LAYOUTS)[seed % len(LAYOUTS)]) for seed in seeds()])
def test_the_promises_hold(railyard: Railyard, python: Python, s3: Prefix,
                           new_gateway: Callable[[], Gateway], seed: int, layout: str) -> None:
    CarelessUser(railyard, python, LAYOUTS[layout], s3, new_gateway).play(seed, STEPS)


@pytest.mark.parametrize("seed", seeds())
def test_edits_are_kept(railyard: Railyard, mount: Mounter, seed: int) -> None:
    CarelessEditor(railyard, mount("box"), seed).play(STEPS)


@pytest.mark.parametrize("fault", PLANTED_FAULTS)
def test_a_planted_fault_is_found(railyard: Railyard, python: Python, s3: Prefix,
                                  new_gateway: Callable[[], Gateway], fault: str) -> None:
    promise, step, code = PLANTED_FAULTS[fault]
    faulty = railyard.under("sh", "-c", f'{code}\nexec "$0" "$@"')
    user = CarelessUser(faulty, python, replace(LAYOUTS["folder"], kills=False), s3, new_gateway)
    with pytest.raises(AssertionError, match=promise):
        user.play(seed=0, steps=STEPS, only={"save", step})
