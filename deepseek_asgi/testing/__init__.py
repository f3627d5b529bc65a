"""Test your own app without a key: a simulated DeepSeek on loopback, and record and replay."""

from deepseek_asgi.backends.recording import Recorder, Replay
from deepseek_asgi.testing.script import Received, Reply, ToolCall
from deepseek_asgi.testing.simulator import Simulator

__all__ = ["Received", "Recorder", "Replay", "Reply", "Simulator", "ToolCall"]
