"""The samples of a run, and the figures that follow from them."""

import statistics
from collections import defaultdict

FLOOR = "floor"


class Results:
    """A figure is None if it was not measured, or if any round of it failed."""

    def __init__(self) -> None:
        self._samples: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
        self.failures: dict[tuple[str, str], str] = {}
        # After how many rounds a subject was excused from a workload for being too slow.
        self.cut_short: dict[tuple[str, str], int] = {}

    def add(self, subject: str, measure: str, round_number: int, value: float) -> None:
        self._samples[subject, measure][round_number] = value

    def median(self, subject: str, measure: str) -> float | None:
        samples = self._samples[subject, measure]
        if not samples or (subject, measure) in self.failures:
            return None
        return statistics.median(samples.values())

    def highest(self, subject: str, measure: str) -> float | None:
        if self.median(subject, measure) is None:
            return None
        return max(self._samples[subject, measure].values())

    def ratio(self, subject: str, measure: str, base: str = FLOOR) -> float | None:
        """The median of the rounds' ratios, since only figures of one round are comparable."""
        if self.median(subject, measure) is None or self.median(base, measure) is None:
            return None
        return statistics.median(self.ratios_by_round(subject, measure, base))

    def ratios_by_round(self, subject: str, measure: str, base: str = FLOOR) -> list[float]:
        own, other = self._samples[subject, measure], self._samples[base, measure]
        return [own[number] / other[number] for number in own.keys() & other.keys()]

    def growth(self, subject: str) -> float | None:
        """What a 4 MB request costs over a 400 KB one."""
        return _ratio(self.median(subject, "XL"), self.median(subject, "L"))


def in_database(workload: str) -> str:
    """Name the measure of a database's own CPU time for a workload."""
    return f"{workload} database"


def _ratio(value: float | None, base: float | None) -> float | None:
    return None if value is None or base is None else value / base


def figure(value: float) -> str:
    """About three digits."""
    decimals = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    return f"{value:,.{decimals}f}"
