"""The table of results."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, cast

Verdict = Literal["pass", "miss", "no peer", "not run", "failed"]
Relation = Literal["at least", "at most", "under"]

_RELATIONS = {
    "at least": operator.ge, "at most": operator.le, "under": operator.lt,
}


@dataclass(frozen=True)
class Target:
    relation: Relation
    bound: float
    template: str  # Shows the bound and the result alike.

    def judge(self, what: str, result: float | None, measured: str) -> "Row":
        """There is no result if the peer that it is a ratio to was not run."""
        target = f"{self.relation} {self.template.format(self.bound)}"
        if result is None:
            return Row(what, measured, "", target, "no peer")
        met = _RELATIONS[self.relation](result, self.bound)
        return Row(what, measured, self.template.format(result), target, "pass" if met else "miss")


@dataclass(frozen=True)
class Row:
    what: str
    measured: str
    result: str
    target: str
    verdict: Verdict


def listing(values: dict[str, float], template: str) -> str:
    return ", ".join(f"{name} {template.format(value)}" for name, value in values.items())


def markdown(rows: Iterable[Row]) -> str:
    lines = [("Figure", "Measured", "Result", "Target", "Verdict"), ("---",) * 5,
             *((row.what, row.measured, row.result, row.target, row.verdict) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def rows_in(printed: str) -> Iterator[Row]:
    """Those that `markdown` wrote, among any other text."""
    for line in printed.splitlines():
        match [cell.strip() for cell in line.strip().strip("|").split("|")]:
            case [what, measured, result, target, "pass" | "miss" | "no peer" as verdict]:
                yield Row(what, measured, result, target, cast(Verdict, verdict))
