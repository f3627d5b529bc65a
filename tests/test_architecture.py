"""The import rules of docs/architecture.md, and the public names."""

import ast
import inspect
import re
import subprocess
import sys
from itertools import pairwise

import pytest

import deepseek_asgi
import deepseek_asgi.testing
from deepseek_asgi.auth import AccessRule
from tests.support.shared import ROOT

PACKAGE = ROOT / "deepseek_asgi"
ASGI = {"starlette", "sse_starlette", "uvicorn"}
IO = ASGI | {
    "aiohttp",
    "anyio",
    "asyncio",
    "os",
    "pathlib",
    "socket",
    "sqlite3",
    "redis",
    "asyncpg",
    "logging",
}
BASE = {"errors", "per_loop", "formats"}
CORE = BASE | {"settings", "caller", "repairs", "backends", "state", "usage"}


def imports_in(part):
    """The packages from outside, and our own parts, that a part imports anywhere."""
    foreign, own = set(), set()
    for file in (
        (PACKAGE / part).rglob("*.py") if (PACKAGE / part).is_dir() else [PACKAGE / f"{part}.py"]
    ):
        for node in ast.walk(ast.parse(file.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            for top, *rest in (name.split(".") for name in names):
                own.add(rest[0]) if top == "deepseek_asgi" else foreign.add(top)
    return foreign, own - {part}


PARTS = sorted(
    path.stem
    for path in PACKAGE.iterdir()
    if re.fullmatch(r"[a-z_]+(\.py)?", path.name) and not path.name.startswith("__")
)


@pytest.mark.parametrize(
    ("part", "unknown_to_it", "may_use"),
    [
        ("formats", IO, {"errors"}),
        ("repairs", IO, {"errors", "formats"}),
        ("state", ASGI | {"aiohttp"}, BASE),
        ("usage", ASGI | {"aiohttp"}, BASE | {"state"}),
        ("backends", ASGI, BASE | {"repairs", "settings"}),
        ("hooks", {"aiohttp"}, BASE | {"caller", "repairs", "usage"}),
        ("pipeline", ASGI | {"aiohttp"}, CORE | {"hooks"}),
        ("core", ASGI | {"aiohttp"}, CORE | {"hooks", "pipeline"}),
        ("client", ASGI | {"aiohttp"}, CORE | {"pipeline", "keywords"}),
        (
            "asgi",
            {"aiohttp"},
            CORE - {"backends", "usage"} | {"auth", "pipeline", "core"},
        ),
    ],
)
def test_each_inner_part_knows_only_what_is_below_it(part, unknown_to_it, may_use):
    foreign, own = imports_in(part)
    assert not foreign & unknown_to_it
    assert own <= may_use


def test_aiohttp_the_simulator_and_the_command_stay_where_they_are():
    assert [part for part in PARTS if "aiohttp" in imports_in(part)[0]] == ["backends", "testing"]
    assert [part for part in PARTS if imports_in(part)[1] & {"testing", "cli"}] == ["cli"]


def test_of_the_backends_only_the_transport_knows_aiohttp():
    names = sorted(file.stem for file in (PACKAGE / "backends").glob("*.py"))
    knowing = [name for name in names if "aiohttp" in imports_in(f"backends/{name}")[0]]
    assert knowing == ["transport"]


def test_a_plain_mount_imports_no_extras_and_sets_nothing_up(upstream, tmp_path):
    program = (
        "import logging, sys, deepseek_asgi as d\n"
        "d.create_app(auth=d.local_only)\n"
        "print(*sys.modules, *logging.root.handlers, *logging.getLogger('deepseek_asgi').handlers)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    unwanted = (
        r"deepseek_asgi\.(cli|testing|backends\.(recording|text_completion))\b"
        r"|deepseek_asgi\.formats\.translators\.responses_via_chat"
        r"|deepseek_asgi\.(formats|asgi\.endpoints)\.messages"
        r"|deepseek_asgi\.(hooks\.runner|asgi\.(fastapi_router|in_process|websocket))"
        r"|deepseek_asgi\.(pipeline\.(background|history\.(conversation|lanes))|state\.export)"
        r"|deepseek_asgi\.(pipeline\.files|state\.files|asgi\.upload_form)"
        r"|deepseek_asgi\.pipeline\.(compaction|cache_diagnosis)|cryptography"
        r"|fastapi|openai|httpx2|opentelemetry|wsproto"
        r"|deepseek_asgi\.state\.(\w+\.)?(logs|log_scripts|database_counters)\b"
        r"|deepseek_asgi\.(client|hooks|backends\.prompt|state\.(sqlite|redis|postgres))\b"
        r"|sqlite3|jsonschema_rs|asyncpg|redis|prometheus_client|dotenv|platformdirs|<"
    )
    assert [word for word in output.split() if re.match(unwanted, word)] == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("module", [deepseek_asgi, deepseek_asgi.testing])
def test_the_docs_teach_every_public_name(module):
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in module.__all__ if not re.search(rf"`{name}\b", manual)] == []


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
