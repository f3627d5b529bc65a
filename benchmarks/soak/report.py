"""What one proof found."""

from collections import Counter
from collections.abc import Iterable

MAX_EXAMPLES = 3


class Report:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.has_passed = True

    def figure(self, name: str, value: object) -> None:
        self.lines.append(f"        {name}: {value}")

    def tally(self, name: str, values: Iterable[object]) -> None:
        counts = Counter(values).most_common()
        self.figure(name, ", ".join(f"{value} {count:,}" for value, count in counts))

    def check(self, guarantee: str, holds: bool, evidence: str = "") -> None:
        self.has_passed &= holds
        verdict = "ok" if holds else "FAIL"
        self.lines.append(f"  {verdict:<6}{guarantee}" + (f" ({evidence})" if evidence else ""))

    def forbid(self, guarantee: str, offenders: Iterable[object]) -> None:
        found = list(offenders)
        self.check(guarantee, not found, f"{len(found):,} against" if found else "")
        self.lines += (f"          {str(each)[:700]}" for each in found[:MAX_EXAMPLES])
