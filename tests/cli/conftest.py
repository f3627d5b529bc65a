import os
import sys
from pathlib import Path

import pytest

from deepseek_asgi.cli.launch.tools import TOOLS


@pytest.fixture
def fake_tools(clean_environment, monkeypatch, tmp_path):
    """A folder at the front of the PATH, in which `fake_tool.py` has each tool's name."""
    folder = tmp_path / "bin"
    folder.mkdir()
    source = Path(__file__).with_name("fake_tool.py").read_text()
    for name in TOOLS:
        (folder / name).write_text(f"#!{sys.executable}\n{source}")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    return folder
