"""Feeding an accelerator, and feeding Python."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bench.movers import environment
from bench.plan import MEMORY, CannotRun, Plan, Readings
from bench.process import Command, CommandFailed
from bench.report import Row, Target, listing
from lab import testbed

STORE = f"s3://{testbed.BUCKET}/data"
READER = Path(__file__).parents[1] / "read_objects.py"
FILE_BYTES = 322_957
BATCH = 24
STEP_S = 0.04755
EPOCHS = 2


def _words(plan: Plan, verb: str, files: int, *flags: str) -> list[str]:
    return [str(plan.program), "bench", verb, "retinanet", STORE, "--files", str(files),
            "--subfolders", "10", "--json", "--quiet", *flags]


def _report(words: list[str], variables: dict[str, str],
            meanwhile: Callable[[Callable[[], bool]], None] = lambda is_running: None) -> Any:
    with subprocess.Popen(words, env=variables, stdout=subprocess.PIPE) as process:
        meanwhile(lambda: process.poll() is None)
        output = process.communicate()[0]
    if process.returncode != 0:
        raise CommandFailed(f"{' '.join(words)}: status {process.returncode}")
    return json.loads(output)


def train(plan: Plan) -> Iterator[Row]:
    """retinanet on one b200, over links of 400 Mbit/s."""
    if not testbed.can_build_lab():
        raise CannotRun("the lab needs root")
    files = max(round(3000 * plan.scale / BATCH), 4) * BATCH
    with testbed.lab(400) as lab:
        variables = {**environment(), **lab.environment}
        Command([*lab.on_client, *_words(plan, "datagen", files)], variables).run()

        def silence_a_gateway(is_running: Callable[[], bool]) -> None:
            halfway = lab.bytes("gw2", "tx") + files * FILE_BYTES / 2 / len(testbed.GATEWAYS)
            while lab.bytes("gw2", "tx") < halfway:
                if not is_running():
                    raise CannotRun("the training ended before it could be disturbed")
                time.sleep(0.3)
            lab.blackhole("gw2")

        def run(epochs: int, *flags: str, **options: Any) -> Readings:
            started = time.monotonic()
            report = _report([*lab.on_client, *_words(plan, "train", files, "--epochs", str(epochs),
                                                      *flags)], variables, **options)
            by_the_clock = epochs * files / BATCH * STEP_S / (time.monotonic() - started)
            lab.reset()
            return {"utilization": report["utilization"], "clock": by_the_clock}

        found = plan.medians({
            "sound": partial(run, EPOCHS),
            "silent": partial(run, EPOCHS, meanwhile=silence_a_gateway),
            "one": partial(run, 1, "--rails", "rail0", "--endpoints", lab.endpoints[0])})

    what = f"retinanet on one b200, {EPOCHS} epochs of {files:,} files"
    yield Target("at least", 0.95, "{:.1%}").judge(
        what, found["sound"]["utilization"],
        f"utilization; one link gives {found['one']['utilization']:.1%}")
    yield Target("at least", 0.88, "{:.1%}").judge(
        what, found["sound"]["clock"], "compute time over the whole command's")
    yield Target("at least", 0.85, "{:.1%}").judge(
        f"{what}, a gateway goes silent in the first", found["silent"]["utilization"],
        "utilization")


def python_reader(plan: Plan) -> Iterator[Row]:
    """The reader from Python, beside C++ and boto3."""
    packages = plan.program.parents[1] / "python"
    if not (testbed.has_minio() and find_spec("boto3") and packages.is_dir()):
        raise CannotRun("needs MinIO, boto3 and the Python package")
    files = max(round(3000 * plan.scale), 100)
    with testbed.minio_server(parent=MEMORY) as server:
        variables = {**environment(), **server.environment, "PYTHONPATH": str(packages)}
        Command(_words(plan, "datagen", files), variables).run()

        def rate(words: list[str], idle_s: float = 0) -> Readings:
            report = _report(words, variables)
            if report["bytes"] != files * FILE_BYTES:
                raise CommandFailed(f"{' '.join(words)}: read {report['bytes']} bytes")
            return {"files/s": files / (report["seconds"] - idle_s)}

        script = [sys.executable, str(READER), STORE, str(files)]
        # With one batch for the whole dataset, the command only reads, and then takes one step.
        reading = _words(plan, "train", files, "--accelerators", str(files))
        rate(reading)  # The server is slower on its first reading.
        found = plan.medians({"C++": partial(rate, reading, STEP_S),
                              "Python": partial(rate, [*script, "railyard"]),
                              "boto3": partial(rate, [*script, "boto3"])})

    rates = {name: readings["files/s"] for name, readings in found.items()}
    for peer, target in (("C++", Target("at least", 0.9, "{:.1%}")),
                         ("boto3", Target("at least", 3, "{:.2f}x"))):
        yield target.judge(f"read {files:,} retinanet files from Python, over {peer}",
                           rates["Python"] / rates[peer], listing(rates, "{:.0f} files/s"))
