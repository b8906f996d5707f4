"""Draws the headline figures as SVG, from the tables that runs of the benchmark have printed."""

import argparse
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path

from bench.report import rows_in

_README_CHART = Path(__file__).resolve().parents[1] / "docs/reference/figures.svg"
_WIDTH, _MARGIN, _BAR_START, _BAR_LENGTH, _LINE = 720, 20, 250, 380, 22
_READING = re.compile(r"(railyard|s5cmd|rclone) (([\d.]+)(?:%| s))")


class NothingToDraw(Exception):
    pass


@dataclass(frozen=True)
class Panel:
    title: str  # "{}" is the sample, as the first row gives it.
    rows: dict[str, str]  # What follows the sample in a row's name, and what the label adds.
    full_scale: float | None = None


@dataclass(frozen=True)
class Bar:
    program: str
    label: str
    value: float
    shown: str


PANELS = (
    Panel("Share of the links' speed, saving {} over four NICs and gateways (more is better)",
          {"four sound links": "", "a slow rail": ", a NIC at a tenth",
           "12 of 16 paths silent": ", 12 of 16 paths silent"}, full_scale=100),
    Panel("CPU to save {} (less is better)", {"CPU": ""}),
    Panel("Time to save {}, which Railyard packs (less is better)", {"packed, time": ""}),
)


def chart(printed: str) -> str:
    """Of several readings of one figure, the last counts. Figures with none are left out."""
    saves = {match[2]: (match[1], row.measured) for row in rows_in(printed)
             if (match := re.fullmatch(r"save (.+?), (.+)", row.what))}
    shapes: list[str] = []
    top = _MARGIN
    for panel in PANELS:
        rows = [name for name in panel.rows if name in saves]
        bars = [Bar(program, program.replace("railyard", "Railyard") + panel.rows[name],
                    float(value), shown)
                for name in rows for program, shown, value in _READING.findall(saves[name][1])]
        if bars:
            bars.sort(key=lambda bar: bar.program != "railyard")
            shapes += _panel(panel.title.format(saves[rows[0]][0]), bars, panel.full_scale, top)
            top += (len(bars) + 2) * _LINE
    if not shapes:
        raise NothingToDraw("has no row of speed, slow-rail, pairs, cpu or packed; measure those")
    return _document(shapes, top)


def _panel(title: str, bars: list[Bar], full_scale: float | None, top: int) -> Iterator[str]:
    yield f'<text x="{_MARGIN}" y="{top + 14}" font-weight="bold">{escape(title)}</text>'
    scale = full_scale or max(bar.value for bar in bars) or 1
    for line, bar in enumerate(bars, 1):
        y, length = top + line * _LINE + 4, round(_BAR_LENGTH * bar.value / scale)
        colour = "#1f6feb" if bar.program == "railyard" else "#9aa4af"
        yield f'<text x="{_BAR_START - 8}" y="{y + 13}" text-anchor="end">{bar.label}</text>'
        yield f'<rect x="{_BAR_START}" y="{y}" width="{length}" height="16" fill="{colour}"/>'
        yield f'<text x="{_BAR_START + length + 6}" y="{y + 13}">{bar.shown}</text>'


def _document(shapes: Iterable[str], height: int) -> str:
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" rx="6" fill="white"/>', *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.chart", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a run's saved output")
    parser.add_argument("--output", type=Path, default=_README_CHART,
                        help="(docs/reference/figures.svg)")
    given = parser.parse_args()
    try:
        printed = "\n".join(file.read_text("utf-8-sig", "replace") for file in given.files)
        given.output.write_text(chart(printed))
    except OSError as error:
        parser.error(f"{error.filename}: {error.strerror}")
    except NothingToDraw as reason:
        parser.error(f"{', '.join(map(str, given.files))} {reason}")


if __name__ == "__main__":
    main()
