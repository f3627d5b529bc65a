"""`Finding`, the result of a probe."""

from typing import Literal

from msgspec import Struct


class Finding(Struct):
    """What one probe showed."""

    name: str
    # `gone`: the upstream now takes the example. `broken`: it refuses even the repaired one.
    result: Literal["holds", "gone", "broken", "unknown", "untested"]
    detail: str
