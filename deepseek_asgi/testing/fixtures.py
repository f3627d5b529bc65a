"""The `deepseek` fixture, which pytest finds once the package is installed."""

import os
from collections.abc import Iterator

import pytest

from deepseek_asgi.testing.simulator import Simulator


@pytest.fixture(scope="session")
def _deepseek_server() -> Iterator[Simulator]:
    # One address for the whole run, since an app reads its settings only once.
    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def deepseek(_deepseek_server: Simulator, monkeypatch: pytest.MonkeyPatch) -> Iterator[Simulator]:
    """A simulated DeepSeek with an empty script, and the environment pointing at it."""
    _deepseek_server.reset()
    monkeypatch.setenv("DEEPSEEK_BASE_URL", _deepseek_server.url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-simulated-0000")
    monkeypatch.setenv("no_proxy", f"127.0.0.1,{os.environ.get('no_proxy', '')}")
    answer, judge = _deepseek_server.answer, _deepseek_server.judge
    yield _deepseek_server
    # A test may have replaced them, and the next one gets the same simulator.
    _deepseek_server.answer, _deepseek_server.judge = answer, judge
