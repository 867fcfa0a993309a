"""What a case is given, and what it gives back."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from .processes import TARGET, Broken


@dataclass(frozen=True)
class Settings:
    repeat: int
    soak_seconds: float
    quick: bool
    pollers: Collection[str]

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def chosen(self, pollers: Collection[str]) -> list[str]:
        """Those of a case's pollers that are to run."""
        if chosen := [name for name in pollers if name in self.pollers]:
            return chosen
        raise Broken(f"--pollers names none of this case's, which are: {'; '.join(pollers)}")

    @property
    def results(self) -> Path:
        """A quick run has a file of its own, so that it never replaces a measurement."""
        return TARGET / ("results-quick.json" if self.quick else "results.json")


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    samples: Sequence[float] = ()

    @property
    def passed(self) -> bool | None:
        """None for a figure without a target."""
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    def __str__(self) -> str:
        target = ""
        if self.at_least is not None:
            target = f"at least {number(self.at_least)}"
        elif self.at_most is not None:
            target = f"at most {number(self.at_most)}"
        verdict = {True: "pass", False: "MISS", None: ""}[self.passed]
        samples = f"[{'  '.join(map(number, self.samples))}]" if len(self.samples) > 1 else ""
        return f"  {self.name:<62} {number(self.value):>9} {self.unit:<7} {target:<16} {verdict:<4} {samples}".rstrip()


Figures = Iterator[Figure]


def median_of(
    name: str, samples: Sequence[float], unit: str, at_least: float | None = None, at_most: float | None = None
) -> Figure:
    return Figure(name, median(samples), unit, at_least, at_most, samples)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def read_results(path: Path) -> dict[str, Any]:
    results: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}
    return results


def save_result(path: Path, case: str, conditions: dict[str, object], figures: Sequence[Figure]) -> None:
    """Replaces one case's entry, and keeps the others."""
    by_name = {}
    for figure in figures:
        fields = vars(figure) | {"passed": figure.passed, "name": None}
        by_name[figure.name] = {key: value for key, value in fields.items() if value not in (None, "", ())}
    results = read_results(path) | {case: conditions | {"figures": by_name}}
    path.write_text(json.dumps(results, indent=2, ensure_ascii=False) + "\n")
