"""The limits on schemas. They count work, not time, so a request fares the same on any machine."""

from typing import Any

from deepseek_asgi.errors import GatewayError

MAX_BYTES = 4 * 1024 * 1024
MAX_VALUES = 150_000
MAX_DEPTH = 250
# The library, and Python, take quadratic time over a long number.
MAX_INTEGER = 10**400

# A unit of work takes about a microsecond.
TOOLS_BUDGET = 180_000
OUTPUT_BUDGET = 100_000
SUBSCHEMA_WORK = 5

# A step takes up to about 20 ns. For the library, it is one position of a pattern on one byte.
MAX_MATCH_STEPS = 8_000_000


class TooCostly(GatewayError):
    """A schema is over one of the limits."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(400, message, code="invalid_json_schema", param=param)


class Budget:
    """The work that is left for checking a request's tools, or its output schema."""

    def __init__(self, units: int) -> None:
        self._units = units
        self.left = units

    def spend(self, units: int) -> None:
        """Pay for work before it is done. Raise if it can't be afforded."""
        if units > self.left:
            raise TooCostly(
                f"That takes more than the limit of {self._units:,} units of work. "
                "Use fewer subschemas and references, or fewer and lighter patterns."
            )
        self.left -= units


def check_size(schemas: list[Any], text: bytes) -> int:
    """Return how many values the schemas hold, or raise if too many. `text` is their JSON."""
    if len(text) > MAX_BYTES:
        raise TooCostly(f"There are more than {MAX_BYTES:,} bytes of JSON Schema.")
    count = 0
    level = schemas
    for _ in range(MAX_DEPTH):
        count += len(level)
        if count > MAX_VALUES:
            raise TooCostly(f"There are more than {MAX_VALUES:,} JSON values in the schemas.")
        below: list[Any] = []
        for value in level:
            if type(value) is dict:
                below += value.values()
            elif type(value) is list:
                below += value
            elif type(value) is int and abs(value) >= MAX_INTEGER:
                raise TooCostly("A number has more than 400 digits.")
        if not below:
            return count
        level = below
    raise TooCostly(f"A schema is nested too deeply: the limit is {MAX_DEPTH} levels.")
