"""The import rules of docs/architecture.md, and the public names."""

import ast
import inspect
import subprocess
import sys
from functools import cache
from itertools import pairwise

import pytest

import deepseek_asgi
import deepseek_asgi.testing
from deepseek_asgi.auth import AccessRule
from tests.support.shared import ROOT

PACKAGE = ROOT / "deepseek_asgi"

# Each part, and the other parts that it may import.
MAY_IMPORT = {
    "errors": "",
    "per_loop": "",
    "shield": "",
    "formats": "errors",
    "repairs": "errors formats",
    "state": "errors formats per_loop shield",
    "usage": "errors formats state",
    "settings": "errors backends.timeouts usage.prices",
    "caller": "errors settings",
    "auth": "errors caller",
    "backends": "errors formats per_loop repairs settings",
    "hooks": "errors formats repairs usage caller",
    "pipeline": "errors formats per_loop shield repairs state usage settings caller backends hooks",
    "core": "errors formats repairs state usage settings backends hooks pipeline",
    "client": "errors formats repairs settings backends pipeline keywords",
    "asgi": "errors formats repairs state settings caller auth pipeline core",
    "gateway": "errors state settings caller pipeline core asgi keywords",
    "middleware": "errors settings auth core asgi gateway keywords",
    # For the types of the keywords.
    "keywords": "state usage auth backends hooks pipeline gateway",
    "testing": "formats repairs backends",
    "cli": "errors formats repairs state usage settings auth backends pipeline core asgi testing",
    "__main__": "cli",
    "__init__": "errors state usage caller auth backends hooks pipeline client gateway middleware",
}

# Each library, and where it may be imported. Any module may use those of `EVERYWHERE`.
EVERYWHERE = {"msgspec", "anyio"}
LIBRARIES = {
    "aiohttp": "backends.transport testing",
    "asyncpg": "state.postgres",
    "click": "cli",
    "cryptography": "pipeline.compaction.envelope",
    "dotenv": "cli",
    "fastapi": "asgi.fastapi_router asgi.openapi gateway",
    "httpx2": "asgi.in_process",
    "jsonschema_rs": "repairs.schemas",
    "openai": "asgi.in_process gateway",
    "opentelemetry": "usage.traces core keywords",
    "platformdirs": "state.sqlite.file cli",
    "prometheus_client": "usage.metrics core keywords",
    "propcache": "repairs.draft",
    "pytest": "testing.fixtures",
    "redis": "state.redis",
    "sse_starlette": "asgi.sse asgi.shutdown",
    "starlette": "asgi auth middleware hooks cli",
    "uvicorn": "cli",
    "wsproto": "cli",
}
IO = {"anyio", "asyncio", "logging", "os", "pathlib", "socket", "sqlite3", "subprocess"}

# Each optional feature's room, and the only modules outside it that may import it.
ROOMS = {
    "asgi.fastapi_router": "gateway",
    "asgi.in_process": "gateway",
    "asgi.websocket": "asgi.app",
    "backends.recording": "cli testing",
    "backends.text_completion": "core.upstreams",
    "cli": "__main__",
    "formats.messages": "asgi.endpoints asgi.conventions asgi.openapi cli.inspector",
    "formats.translators.responses_via_chat": "pipeline.failover cli.inspector",
    "hooks": "__init__ keywords core pipeline",
    "pipeline.background": "core pipeline.stored_response",
    "pipeline.cache_diagnosis": (
        "pipeline.__init__ pipeline.preparation pipeline.run cli.inspector"
    ),
    "pipeline.compaction": "pipeline.preparation pipeline.cache_diagnosis",
    "pipeline.files": "core gateway pipeline.__init__ asgi cli.probes",
    "pipeline.warm_up": "asgi.websocket",
    "state.postgres": "__init__ core.stores cli",
    "state.redis": "__init__ core.stores",
    "state.sqlite": "__init__ core.stores cli",
    "state.totals": "usage.daily gateway state.export cli",
    "testing": "cli",
    "usage.daily": "core cli.launch",
    "usage.metrics": "core",
}
# What else a plain mount must do without.
OPTIONAL_MODULES = (
    "asgi.endpoints.messages asgi.upload_form backends.prompt client pipeline.history.conversation"
    " pipeline.history.lanes state.database_counters state.export state.files state.logs"
    " state.memory.logs"
)
OPTIONAL_LIBRARIES = (
    "asyncpg cryptography dotenv fastapi httpx2 jsonschema_rs openai opentelemetry platformdirs"
    " prometheus_client redis sqlite3 wsproto"
)


def is_within(name, places):
    return any(f"{name}.".startswith(f"{place}.") for place in places.split())


@cache
def all_imports():
    """Each module of the package with each name that it imports, at its top or in a function."""
    pairs = set()
    for file in PACKAGE.rglob("*.py"):
        module = ".".join(file.relative_to(PACKAGE).with_suffix("").parts)
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                pairs |= {(module, alias.name) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                pairs |= {(module, f"{node.module}.{alias.name}") for alias in node.names}
    return sorted(pairs)


def own_imports():
    return [
        (module, name.removeprefix("deepseek_asgi."))
        for module, name in all_imports()
        if is_within(name, "deepseek_asgi")
    ]


def top(name):
    return name.partition(".")[0]


def test_every_part_has_its_rule():
    parts = {file.relative_to(PACKAGE).with_suffix("").parts[0] for file in PACKAGE.rglob("*.py")}
    assert parts == MAY_IMPORT.keys()


def test_a_part_imports_only_what_its_rule_allows():
    assert [
        (module, name)
        for module, name in own_imports()
        if not is_within(name, f"{top(module)} {MAY_IMPORT[top(module)]}")
    ] == []


def test_a_library_stays_where_it_is_needed():
    anywhere = EVERYWHERE | sys.stdlib_module_names | {"deepseek_asgi"}
    assert [
        (module, name)
        for module, name in all_imports()
        if top(name) not in anywhere and not is_within(module, LIBRARIES.get(top(name), ""))
    ] == []


def test_formats_and_repairs_do_no_io():
    assert [
        (module, name)
        for module, name in all_imports()
        if is_within(module, "formats repairs") and top(name) in IO
    ] == []


@pytest.mark.parametrize("room", ROOMS)
def test_a_feature_is_reached_only_through_its_doors(room):
    users = {module for module, name in own_imports() if is_within(name, room)}
    assert users, "the table names a room that is gone"
    assert [module for module in users if not is_within(module, f"{room} {ROOMS[room]}")] == []


PLAIN_MOUNT = """
import asyncio, logging, sys
from starlette.applications import Starlette
from deepseek_asgi import DeepSeekMiddleware, allow_anyone

app = Starlette()
app.add_middleware(DeepSeekMiddleware, auth=allow_anyone)

async def ask(stream):
    body = b'{"model":"deepseek-flash","messages":[{"role":"user","content":"Hi"}],"stream":%b}'
    received, sent = asyncio.Queue(), asyncio.Queue()
    received.put_nowait({"type": "http.request", "body": body % stream})
    scope = {"type": "http", "method": "POST", "path": "/v1/chat/completions", "headers": []}
    await app(scope, received.get, sent.put)
    assert sent.get_nowait()["status"] == 200

asyncio.run(ask(b"false"))
asyncio.run(ask(b"true"))
assert not logging.root.handlers and not logging.getLogger("deepseek_asgi").handlers
print(*sys.modules)
"""


def test_a_plain_mount_answers_without_any_optional_feature(upstream, unmeasured, tmp_path):
    output = subprocess.check_output([sys.executable, "-c", PLAIN_MOUNT], cwd=tmp_path, text=True)
    own = " ".join(f"deepseek_asgi.{name}" for name in [*ROOMS, *OPTIONAL_MODULES.split()])
    assert [name for name in output.split() if is_within(name, f"{own} {OPTIONAL_LIBRARIES}")] == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("module", [deepseek_asgi, deepseek_asgi.testing])
def test_every_public_name_has_a_docstring_of_its_own(module):
    def has_docstring(value):
        if isinstance(value, AccessRule):
            # A constant's docstring is the string that follows it.
            return any(
                isinstance(node, ast.Assign)
                and node.targets[0].id == value.name
                and isinstance(following, ast.Expr)
                for node, following in pairwise(ast.parse((PACKAGE / "auth.py").read_text()).body)
            )
        tree = ast.parse(inspect.getsource(value))
        return ast.get_docstring(tree.body[0])

    assert [name for name in module.__all__ if not has_docstring(getattr(module, name))] == []
