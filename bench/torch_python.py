"""Runs scripts in the Python that has PyTorch, fsspec and their kin."""

import json
import sys
from collections.abc import Mapping

from bench.movers import environment
from bench.plan import CACHE, CannotRun, Plan, Readings
from bench.process import Command
from lab.gateway import RamGateway

_PYTHON = CACHE / "torch-{}.{}/bin/python".format(*sys.version_info)


def last_line(plan: Plan, variables: Mapping[str, str], *words: object) -> str:
    if not _PYTHON.exists():
        raise CannotRun("needs PyTorch, from tools/install-torch")
    variables = {**environment(), **variables, "PYTHONPATH": str(plan.built("python")),
                 "PYTHONWARNINGS": "ignore"}
    with Command([str(_PYTHON), *map(str, words)], variables).start() as process:
        process.finish()
        return process.output().splitlines()[-1]


def readings(plan: Plan, gateway: RamGateway, *words: object) -> Readings:
    """What a script prints last, as JSON."""
    return dict(json.loads(last_line(plan, gateway.environment, *words)))
