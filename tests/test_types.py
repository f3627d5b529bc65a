"""What a user's type checker makes of our keywords."""

import os
import re
import subprocess
import sys

from starlette.testclient import TestClient

from deepseek_asgi import DeepSeekMiddleware, allow_anyone, create_app
from tests import keywords_module
from tests.manual.markdown import blocks
from tests.support.shared import ROOT

PROGRAM = """
import os
from starlette.middleware import Middleware
from deepseek_asgi import *

def note(usage: Usage) -> None: ...

app.add_middleware(
    DeepSeekMiddleware,
    auth=lambda request: Caller("ann"),
    api_key=os.environ.get("KEY"),
    store=SQLiteStore(),
    backend=Failover([DeepSeekClient(), DeepSeekClient("k", "u", profile="generic", models={})]),
    on_usage=note,
    allowed_origins=["https://a.example"],
    disabled_repairs={"alias"},
    aliases={"a": "b", "c": {"model": "d", "max_tokens": 1}},
    callers={"*": {"models": ["a"], "token_budget": 5, "budget_period": "hour"}},
    prices={"as_of": "2027-01-01", "models": {"a": {"cache_hit": 1, "cache_miss": 2, "output": 3}}},
    send_timeout=1,
)
Middleware(DeepSeekMiddleware, auth=host_user, store="sqlite", backend="prompt")
DeepSeekMiddleware(app, auth=local_only)
DeepSeekMiddleware(app=app, auth=own_keys, store=RedisStore("redis://"), max_in_flight=None)
create_app(auth=allow_anyone, upstreams=[{"base_url": "u", "responses_via_chat": True}])

async def before(turn: Turn) -> None:
    turn.model = turn.caller.account or turn.user_text
    turn.map_text(str.strip)

def after(turn: Turn, answer: Answer) -> None:
    print(answer.tool_calls[0].name, answer.usage.cost, turn.state["key"])

gateway = Gateway(before=before, after=after, safety_check="high", routes=["chat"])
app.add_middleware(DeepSeekMiddleware, auth=local_only, gateway=gateway, prefix="/ai")
app.include_router(gateway.router(caller=lambda: "ann"), prefix="/v1")
gateway.openai(Caller("ann", account="acme", cost_budget=50)).chat.completions

Gateway(before=after)  # wrong
Gateway(auth=local_only)  # wrong
gateway.openai("ann").chats  # wrong
app.add_middleware(DeepSeekMiddleware, auth=local_only, send_timeout="1")  # wrong
app.add_middleware(DeepSeekMiddleware, auth=local_only, prefx="/ai")  # wrong
Middleware(DeepSeekMiddleware, auth=local_only, max_choices=1.5)  # wrong
DeepSeekMiddleware(app, auth="s3cret")  # wrong
app.add_middleware(DeepSeekMiddleware)  # wrong
create_app(auth=local_only, allowed_origins="https://a.example")  # wrong
create_app(auth=local_only, callers={"*": {"token_budget": "5"}})  # wrong
create_app(auth=local_only, profile="openai")  # wrong
create_app(auth=local_only, port=8000)  # wrong
DeepSeekClient(total_timeout="1")  # wrong
DeepSeekClient(prefix="/v1")  # wrong
"""
# Most of mypy's time would go to libraries that no line of the program depends on.
CONFIGURATION = """
[mypy]
strict = True
follow_imports = silent

[mypy-openai.types.*,openai.lib.*,openai.resources.*,pydantic.*,pydantic_core.*]
follow_imports = skip

[mypy-aiohttp.*,asyncpg.*,redis.*,opentelemetry.*,uvicorn.*,websockets.*,rich.*,pytest.*]
follow_imports = skip

[mypy-openai.resources.chat,openai.resources.chat.chat]
follow_imports = silent
"""


def test_mypy_takes_the_readmes_line_and_finds_each_wrong_setting(tmp_path):
    mount = next(block for block in blocks("README.md") if block.language == "python")
    program = mount.code + PROGRAM
    (tmp_path / "main.py").write_text(program)
    (tmp_path / "mypy.ini").write_text(CONFIGURATION)
    options = ["--config-file", tmp_path / "mypy.ini", "--cache-dir", os.devnull]
    command = [sys.executable, "-m", "mypy", *options, tmp_path / "main.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    faulty = {int(number) for number in re.findall(r":(\d+): error:", output)}
    lines = enumerate(program.splitlines(), start=1)
    assert faulty == {number for number, line in lines if line.endswith("# wrong")}, output


def test_the_keywords_are_those_of_the_settings():
    assert keywords_module.MODULE.read_text() == keywords_module.source(), "run `make generated`"


def test_the_host_app_can_still_be_given_by_name(upstream):
    app = DeepSeekMiddleware(app=create_app(auth=allow_anyone), auth=allow_anyone, prefix="/ai")
    assert TestClient(app).get("/ai/models").status_code == 200
