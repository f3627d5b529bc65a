"""The host's `before` and `after` hooks, and the values that they are given."""

from collections.abc import Callable
from typing import TypeAlias

from deepseek_asgi.hooks.answer import Answer
from deepseek_asgi.hooks.turn import Turn

Before: TypeAlias = Callable[[Turn], object]
After: TypeAlias = Callable[[Turn, Answer], object]

__all__ = ["After", "Answer", "Before", "Turn"]
