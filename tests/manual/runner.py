"""Runs one page's blocks, by the convention in this package's docstring."""

import ast
import asyncio
import gc
import inspect
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from types import ModuleType

import httpx2
import uvicorn

from deepseek_asgi import allow_anyone, create_app
from deepseek_asgi.cli import configuration
from tests.support.servers import COMMAND, TIMEOUT, Process, free_port, need, uvicorn_thread
from tests.support.shared import ROOT

ADDRESS = "127.0.0.1:8000"
# `uvicorn_thread` turns them off.
WEBSOCKETS = {"ws": "wsproto"}
SHELL = "/bin/sh"
CONFIG_FILE = Path("latest.toml")


class Session:
    """A reader who follows one page. `names` are the globals of its Python blocks."""

    def __init__(self, folder, upstream, monkeypatch):
        self.folder = folder
        self.output = ""
        self._monkeypatch = monkeypatch
        self._port = free_port()
        self.origin = f"http://127.0.0.1:{self._port}"
        self._replacements = {
            f"http://{ADDRESS}": self.origin,
            f"ws://{ADDRESS}": f"ws://127.0.0.1:{self._port}",
            "https://api.deepseek.com": upstream.url,
        }
        self._actions = []
        self._loop = asyncio.Runner()
        self._server = ExitStack()
        self._served = None
        self._is_address_used = False

        module = ModuleType("page")
        self.names = vars(module)
        monkeypatch.setitem(sys.modules, "page", module)
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        monkeypatch.chdir(folder)
        config = uvicorn.Config
        monkeypatch.setattr(uvicorn, "Config", lambda app, **kw: config(app, **kw | WEBSOCKETS))
        (folder / "bin").mkdir()
        self.add_program("deepseek-asgi", *COMMAND)
        # So that the collection at the end is quick: it looks only at the page's own objects.
        gc.freeze()

    def replace(self, shown, real):
        """Run blocks with `real` in place of `shown`. Output is changed back to be compared."""
        self._replacements[shown] = real

    def before(self, text, action):
        """Call `action()` before the next block that contains `text`."""
        self._actions.append((text, action))

    def add_program(self, name, *command):
        """Put a program on the PATH of `sh` blocks: `command`, or else this machine's own."""
        if not command:
            need(name, shutil.which(name))
            command = [shutil.which(name)]
        script = self.folder / "bin" / name
        script.write_text(f'#!{SHELL}\nexec {shlex.join(map(str, command))} "$@"\n')
        script.chmod(0o755)

    def follow(self, blocks):
        for block in blocks:
            try:
                if block.is_output and not block.is_left_out:
                    self._compare(block.code)
                elif block.runs:
                    self._run(block)
            except Exception as error:
                raise AssertionError(f"{block.page}:{block.line}: {error!r}") from error
        assert not self._actions, f"no block contains {[text for text, _ in self._actions]}"

    def close(self):
        self._server.close()
        self._loop.close()
        # Examples leave their clients open. Collected later, those would warn in another test.
        self.names.clear()
        gc.collect()

    def _run(self, block):
        for text, action in list(self._actions):
            if text in block.code:
                self._actions.remove((text, action))
                action()
        code = self._with_real_addresses(block.code)
        self._is_address_used |= ADDRESS in block.code
        if block.file_name:
            Path(block.file_name).write_text(code)
        if block.language == "toml":
            CONFIG_FILE.write_text(code)
            configuration.load({}, CONFIG_FILE)
        elif block.language == "sh":
            self.output = "".join(map(self._run_command, commands(code)))
        elif block.file_name.startswith("test_"):
            pytest = [sys.executable, "-m", "pytest", "-q", block.file_name]
            self.output = self._shell(shlex.join(pytest))
        else:
            self.output = self._run_python("\n" * block.line + code, block.page)

    def _with_real_addresses(self, code):
        shown = "|".join(map(re.escape, sorted(self._replacements, key=len, reverse=True)))
        for host in re.findall(r"\w://([^/\s\"']+)", re.sub(shown, "", code)):
            assert host.endswith("example.com"), f"the set-up has no replacement for {host}"
        return re.sub(shown, lambda found: self._replacements[found[0]], code)

    def _compare(self, expected):
        output = self.output
        for shown, real in self._replacements.items():
            output = output.replace(real, shown)
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in expected.split("..."))
        assert re.fullmatch(pattern, " ".join(output.split())), f"it printed:\n{output}"

    def _run_python(self, source, page):
        code = compile(source, ROOT / page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        self._serve_if_needed()
        with redirect_stdout(io.StringIO()) as output:
            result = eval(code, self.names)
            if inspect.iscoroutine(result):
                self._loop.run(asyncio.wait_for(result, TIMEOUT))
        return output.getvalue()

    def _run_command(self, command):
        words = shlex.split(command.replace("\\\n", ""), comments=True)
        if words[0] in ("pip", "make"):
            return ""
        if words[0] == "export":
            for word in words[1:]:
                self._monkeypatch.setenv(*word.split("=", 1))
            return ""
        if "curl" in command:
            self.add_program("curl")
        for name in re.findall(r"--config[ =](\S+)", command):
            if not os.path.exists(name):
                shutil.copy(CONFIG_FILE, name)
        if "deepseek-asgi serve" in command and "--help" not in words:
            return self._start_command([word for word in words if word != "&"])
        self._serve_if_needed()
        return self._shell(command)

    def _shell(self, command):
        variables = {**os.environ, "PATH": str(self.folder / "bin")}
        done = subprocess.run(
            [SHELL, "-c", command], env=variables, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _start_command(self, words):
        self._server.close()
        command = [shutil.which("env"), *words, "--host", "127.0.0.1", "--port", self._port]
        process = Process(command, self.folder / "serve.log", PATH=str(self.folder / "bin"))
        self._served = self._server.enter_context(process)
        process.wait_for(self._is_answering)
        return process.output

    def _is_answering(self):
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{self.origin}/healthz", timeout=TIMEOUT, verify=False)

    def _serve_if_needed(self):
        if not self._is_address_used:
            return
        app = self.names.get("app") or self._served or create_app(auth=allow_anyone)
        if app is not self._served:
            self._server.close()
            self._server.enter_context(uvicorn_thread(app, port=self._port))
            self._served = app


def commands(script):
    """Yield a shell script's commands, of which some span lines."""
    command = ""
    for line in script.splitlines():
        command += line
        try:
            words = shlex.split(command, comments=True)
        except ValueError:  # An open quote, or a backslash at the end.
            command += "\n"
            continue
        if words:
            yield command
        command = ""
    assert not command, f"this command never ends: {command}"
