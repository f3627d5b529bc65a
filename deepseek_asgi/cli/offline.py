"""`--offline`: the simulator in DeepSeek's place."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import msgspec

from deepseek_asgi.settings import CommandSettings
from deepseek_asgi.testing import Simulator
from deepseek_asgi.testing.script import default_reply

PACE = 0.02


@contextmanager
def simulated_upstream(settings: CommandSettings) -> Iterator[CommandSettings]:
    """Run a simulator, and give the settings that have it as their only upstream."""
    os.environ["no_proxy"] = "*"
    with Simulator(answer=lambda asked: replace(default_reply(asked), pace=PACE), keep=0) as server:
        yield msgspec.structs.replace(
            settings, base_url=server.url, api_key="offline", upstreams=()
        )
