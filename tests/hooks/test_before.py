"""What `before` reads, chooses and refuses, and how a hook that goes wrong fails."""

import asyncio
import threading
import time

import pytest
from starlette.exceptions import HTTPException

from deepseek_asgi import Caller, ConfigurationError, Gateway, GatewayError
from tests.support.samples import IMAGE, assistant, calling, result, tool, user
from tests.support.servers import ASK, COMMAND, TIMEOUT, eventually


def test_it_reads_the_caller_the_model_and_the_text(route):
    turns = []
    route.start(before=turns.append, callers={"*": {"account": "acme"}})
    reply = route.ask("你好", model="deepseek-chat")
    [turn] = turns
    assert turn.caller == Caller("anyone", account="acme")
    assert (turn.model, turn.user_text) == ("deepseek-flash", "你好")
    assert turn.route == ("responses" if route.is_responses else route.name)
    assert turn.request_id == reply.headers["x-request-id"]


@pytest.mark.parametrize(
    ("messages", "text"),
    [
        ([user("Old"), assistant(), user("New")], "New"),
        ([user([{"type": "text", "text": "A"}, IMAGE, {"type": "text", "text": "B"}])], "A\nB"),
        ([user("Asked"), calling("a"), result("a")], "Asked"),
        ([{"role": "system", "content": "Go."}], ""),
    ],
)
def test_the_text_is_the_newest_user_messages(messages, text, serve):
    turns = []
    serve(before=turns.append).chat(messages, tools=[tool()])
    assert turns[0].user_text == text


def test_a_prompt_of_token_numbers_cannot_slip_past(serve, upstream):
    gateway = serve(before=lambda turn: None, profile="generic")
    assert gateway.post("/completions", prompt=[1, 2]).json()["error"]["param"] == "prompt"
    assert not upstream.requests


def choosing(model):
    def before(turn):
        turn.model = model

    return before


def test_it_chooses_the_model(route, upstream):
    gateway = route.start(before=choosing("big"), aliases={"big": "deepseek-v4-pro"})
    assert route.ask(model="anything").status_code == 200
    assert upstream.requests[0].body["model"] == "deepseek-v4-pro"
    assert eventually(lambda: gateway.records)[0].model == "deepseek-v4-pro"


def test_choosing_the_same_model_keeps_what_its_name_meant(serve, upstream):
    serve(before=choosing("deepseek-flash")).chat(model="deepseek-chat")
    assert upstream.requests[0].body["thinking"] == {"type": "disabled"}


def test_its_choice_is_held_to_the_callers_models(serve):
    gateway = serve(before=choosing("deepseek-v4-pro"), callers={"*": {"models": ["*-flash"]}})
    assert gateway.chat().json()["error"]["code"] == "model_not_allowed"


@pytest.mark.parametrize(
    "error", [GatewayError(403, "No.", code="policy"), HTTPException(403, "No.")]
)
def test_it_refuses_at_no_cost(error, route, upstream, store, caplog):
    async def before(turn):
        raise error

    caplog.set_level("INFO", "deepseek_asgi")
    answers = []
    route.start(before=before, after=lambda turn, answer: answers.append(answer), store=store)
    reply = route.ask()
    assert (reply.status_code, reply.json()["error"]["message"]) == (403, "No.")
    eventually(lambda: "403 refused" in caplog.text)
    assert (list(upstream.requests), answers, store.text) == ([], [], "")
    assert "Traceback" not in caplog.text


def crashing(turn, *answer):
    raise KeyError("a detail for the log")


def exiting(turn, *answer):
    raise SystemExit(1)


async def hanging(turn, *answer):
    await asyncio.sleep(600)


async def blocking(turn, *answer):
    time.sleep(0.3)


def blocking_a_thread(turn, *answer):
    time.sleep(1)


async def cancelled_within(turn, *answer):
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future


def with_status_200(turn, *answer):
    raise GatewayError(200, "Fine.")


@pytest.mark.parametrize("name", ["before", "after"])
@pytest.mark.parametrize(
    "hook",
    [crashing, exiting, hanging, blocking, blocking_a_thread, cancelled_within, with_status_200],
)
def test_a_hook_that_crashes_or_is_late_fails_closed(name, hook, serve, upstream, store, caplog):
    gateway = serve(**{name: hook}, hook_timeout=0.2, store=store)
    reply = gateway.chat()
    assert (reply.status_code, reply.json()["error"]["code"]) == (500, "hook_failed")
    assert "a detail" not in reply.text
    [logged] = [each for each in caplog.records if each.exc_info]
    assert logged.levelname == "ERROR"
    assert f"{reply.headers['x-request-id']}: the {name} hook" in logged.message
    assert (len(upstream.requests), store.text) == (name == "after", "")
    assert eventually(lambda: gateway.records)[0].outcome == "failed"


@pytest.mark.usefixtures("steady_clock")
def test_the_log_shows_where_a_late_hook_was(serve, caplog):
    serve(before=hanging, hook_timeout=0.1).chat()
    assert "hook_timeout" in caplog.text
    assert "in hanging" in caplog.text


def test_the_deadline_covers_map_text(serve, caplog):
    def before(turn):
        turn.map_text(lambda text: time.sleep(1) or text)

    assert serve(before=before, hook_timeout=0.2).chat().status_code == 500
    assert "hook_timeout" in caplog.text


async def refusing_in_a_task_group(turn):
    async def check():
        raise GatewayError(403, "No.")

    async with asyncio.TaskGroup() as group:
        group.create_task(check())


@pytest.mark.parametrize(
    "before", [refusing_in_a_task_group, lambda turn: GatewayError(403, "No.")]
)
def test_other_ways_to_refuse(before, serve):
    assert serve(before=before).chat().status_code == 403


@pytest.mark.parametrize("name", ["before", "after"])
@pytest.mark.usefixtures("steady_clock")
def test_stuck_hooks_keep_their_threads_and_after_misses_no_answer(name, serve, monkeypatch):
    monkeypatch.setattr("deepseek_asgi.hooks.threads.MAX_THREADS", 2)
    calls, released = [], threading.Event()

    def hook(turn, *answer):
        calls.append(turn.user_text)
        released.wait(TIMEOUT)

    gateway = serve(**{name: hook}, hook_timeout=0.1)
    assert [gateway.chat([user(text)]).status_code for text in "abcd"] == [500] * 4
    eventually(lambda: sorted(calls) == ["a", "b"])
    released.set()
    threads = getattr(gateway.pipeline.hooks, f"{name}_threads")
    eventually(lambda: not threads.tasks)
    assert sorted(calls) == list("abcd" if name == "after" else "ab")


async def an_async_mapping(text):
    return text


@pytest.mark.parametrize(
    "before",
    [
        lambda turn: turn.instruct(None),
        lambda turn: turn.add_context(["a"]),
        lambda turn: turn.map_text(an_async_mapping),
        lambda turn: turn.map_text(lambda text: None),
        choosing(None),
        lambda turn: setattr(turn, "hold_stream", True),
        lambda turn: setattr(turn, "instructions", "Be brief."),
        lambda turn: setattr(turn, "user_text", "Redacted."),
    ],
)
def test_a_wrong_use_of_the_turn_fails_closed(before, serve, upstream):
    assert serve(before=before, hook_timeout=0.3).chat().json()["error"]["code"] == "hook_failed"
    assert not upstream.requests


def test_a_turn_cannot_be_changed_afterwards(serve, caplog):
    assert serve(after=lambda turn, answer: turn.instruct("Late.")).chat().status_code == 500
    assert "only while `before` runs" in caplog.text


def test_a_sync_hook_holds_up_no_other_request(serve):
    entered, released = threading.Event(), threading.Event()

    def before(turn):
        if turn.user_text == "Hello":
            entered.set()
            released.wait(TIMEOUT)

    gateway = serve(before=before)
    with gateway.open_socket() as slow:
        assert entered.wait(TIMEOUT)
        assert gateway.chat([user("Quick")]).status_code == 200
        released.set()
        assert slow.recv(12) == b"HTTP/1.1 200"


def test_a_client_that_leaves_during_the_hook_costs_nothing(serve, upstream):
    entered = threading.Event()

    async def before(turn):
        entered.set()
        await asyncio.sleep(600)

    gateway = serve(before=before, hook_timeout=600)
    with gateway.open_socket():
        assert entered.wait(TIMEOUT)
    assert eventually(lambda: gateway.records)[0].outcome == "cancelled"
    assert not upstream.requests


async def test_a_hook_can_call_the_gateway_but_not_for_ever(upstream, caplog):
    async def ask(caller):
        return await gateway.openai(caller).chat.completions.create(
            model="deepseek-flash", messages=ASK
        )

    async def after(turn, answer):
        if turn.caller.id != "moderator":
            await ask("moderator" if turn.caller.id == "ann" else turn.caller)

    async with Gateway(after=after) as gateway:
        await ask("ann")
        assert len(upstream.requests) == 2
        with pytest.raises(Exception, match="after hook failed"):
            await ask("looping")
    assert len(upstream.requests) == 2 + 3
    assert "A hook keeps calling the gateway" in caplog.text


def generator(turn):
    yield


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"before": 5}, "before must be a function"),
        ({"before": generator}, "no yield"),
        ({"after": lambda turn: None}, r"takes \(turn, answer\)"),
        ({"before": "hooks.py"}, "module:function"),
        ({"before": "no_such_module:f"}, "No module named 'no_such_module'"),
        ({"after": "json:nope"}, "has no attribute 'nope'"),
    ],
)
def test_a_wrong_hook_stops_the_start(keywords, message, upstream):
    with pytest.raises(ConfigurationError, match=message):
        Gateway(**keywords)


HOOKS = """
def before(turn):
    turn.instruct("From the command.")

async def after(turn, answer):
    print("audited", answer.outcome, flush=True)
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_the_command_takes_hooks_by_name(workers, command, upstream, tmp_path):
    (tmp_path / "my_hooks.py").write_text(HOOKS)
    # With PYTHONSAFEPATH, as for the installed command, Python doesn't look in the current folder.
    variables = {"DEEPSEEK_ASGI_AFTER": "my_hooks:after", "PYTHONSAFEPATH": "1"}
    gateway = command("--before", "my_hooks:before", "--workers", workers, **variables)
    assert gateway.chat().status_code == 200
    assert upstream.requests[0].body["messages"][0]["content"] == "From the command."
    assert "audited completed" in gateway.process.output


def test_a_dotenv_file_cannot_choose_code_to_run(spawn, upstream, tmp_path):
    (tmp_path / "my_hooks.py").write_text("print('imported')")
    (tmp_path / ".env").write_text("DEEPSEEK_ASGI_BEFORE=my_hooks:before")
    process = spawn(*COMMAND, "serve", "--port", 0)
    assert process.popen.wait(TIMEOUT) == 1
    assert "would run code" in process.output
    assert "imported" not in process.output
