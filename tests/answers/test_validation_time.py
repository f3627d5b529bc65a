"""What the limit on validating an answer's arguments counts, and what it doesn't."""

import itertools
import time

import pytest

from deepseek_asgi.repairs.answers import request_info
from tests.answers.cases import USABLE

WRAPPED = USABLE["in arguments"]


@pytest.fixture
def ask(route, upstream):
    upstream.script(WRAPPED.said)
    return lambda: route.ask(WRAPPED).calls


def test_time_in_which_other_processes_have_the_cpu_is_not_counted(ask, monkeypatch):
    monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)
    assert ask() == WRAPPED.calls


def test_one_long_pause_such_as_a_garbage_collection_is_not_counted(ask, monkeypatch):
    readings = itertools.chain([0], itertools.repeat(10 * request_info.VALIDATION_SECONDS))
    monkeypatch.setattr(time, "thread_time", readings.__next__)
    assert ask() == WRAPPED.calls


@pytest.mark.parametrize("slice_seconds", [0, 60], ids=["within a validation", "between two"])
def test_arguments_stay_as_they_are_once_the_time_is_spent(slice_seconds, ask, monkeypatch):
    monkeypatch.setattr(request_info, "SLICE_SECONDS", slice_seconds)
    monkeypatch.setattr(time, "thread_time", itertools.count().__next__)
    [(name, arguments)] = WRAPPED.calls
    assert ask() == ((name, {"arguments": arguments}),)
