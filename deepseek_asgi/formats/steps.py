"""Long work that does no I/O, written so that whoever runs it can pause it."""

from collections.abc import Generator
from typing import TypeAlias, TypeVar, cast

Result = TypeVar("Result")

# A generator that yields wherever a pause would do no harm, and returns its result.
Steps: TypeAlias = Generator[None, None, Result]


def finish(steps: Steps[Result]) -> Result:
    """Take all the steps with no pause, and return their result."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return cast(Result, end.value)
