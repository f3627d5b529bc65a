"""The tools that can be launched. Each file has the facts of one."""

from types import MappingProxyType

from deepseek_asgi.cli.launch.tools import aider, claude, codex, opencode

TOOLS = MappingProxyType(
    {tool.command: tool for tool in (claude.TOOL, codex.TOOL, opencode.TOOL, aider.TOOL)}
)
