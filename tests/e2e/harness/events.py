"""Reads what --log-file and --metrics-file write."""

import json
import re
from pathlib import Path
from typing import Any

_SAMPLE = re.compile(r'(\w+)\{((?:\w+="(?:[^"\\\n]|\\["\\])*",?)*)\} ([\d.e+-]+)')


def events_in(*logs: Path, kind: str | None = None) -> list[dict[str, Any]]:
    events = [json.loads(line) for log in logs for line in log.read_text().splitlines()]
    return [event for event in events if kind in (None, event["event"])]


def metrics_in(file: Path) -> dict[str, float]:
    """By series. Each line must be in Prometheus's format, and follow its family's type."""
    samples, family = {}, None
    for line in file.read_text().splitlines():
        if line.startswith("# TYPE "):
            family = line.split()[2]
        elif not line.startswith("# HELP "):
            name, labels, value = _SAMPLE.fullmatch(line).groups()
            assert name == family
            samples[f"{name}{{{labels}}}"] = float(value)
    return samples
