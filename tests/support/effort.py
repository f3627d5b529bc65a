"""How many cases the costliest tests try: a fixed sample by default, and all under EXHAUSTIVE=1."""

import os

from hypothesis import settings

IS_EXHAUSTIVE = bool(os.environ.get("EXHAUSTIVE"))
EXAMPLES = 100 if IS_EXHAUSTIVE else 30


def more_examples(factor):
    """Return Hypothesis settings for a property that needs more examples than the others."""
    return settings(max_examples=settings().max_examples * factor)


def sampled(cases, turn, one_in):
    """Return some of one side of a cross product. Successive turns go through all of it."""
    return cases if IS_EXHAUSTIVE else cases[turn % one_in :: one_in]
