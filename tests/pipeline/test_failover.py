import sqlite3
from contextlib import closing

import anyio
import pytest

from deepseek_asgi import DeepSeekClient, Failover, PromptBackend, SQLiteStore, own_keys
from deepseek_asgi.testing import Reply, Simulator
from tests.support.samples import IMAGE, tool, user
from tests.support.servers import changes_of, events_of, eventually, free_port

DEVELOPER = {"role": "developer", "content": "Be brief."}


@pytest.fixture
def spare():
    with Simulator(answer=lambda request: Reply("From the spare.")) as simulator:
        yield simulator


@pytest.fixture
def with_spare(serve, upstream, spare):
    def start(first_url=upstream.url, rest_seconds=30, **keywords):
        second = DeepSeekClient(
            "spare-key",
            spare.url,
            profile="generic",
            models={"deepseek-flash": "own"},
            max_retries=0,
        )
        return serve(
            backend=Failover(
                [DeepSeekClient("first-key", first_url), second], rest_seconds=rest_seconds
            ),
            **keywords,
        )

    return start


@pytest.mark.parametrize(
    "failure", [*(Reply(status=s) for s in (402, 429, 503)), Reply(fault="reset")]
)
def test_a_failing_upstream_is_passed_over_and_cools_down(
    failure, with_spare, upstream, spare, stream
):
    gateway = with_spare()
    upstream.script(failure)
    for _ in range(2):
        reply = gateway.chat([DEVELOPER, user()], model="deepseek-chat", stream=stream)
        assert "spare." in reply.text
    assert (len(upstream.requests), len(spare.requests)) == (1, 2)
    assert {"failover", "upstream-model"} <= set(changes_of(reply))
    # Each has its own key, profile and model names.
    assert upstream.requests[0].body["messages"][0]["role"] == "system"
    assert (spare.requests[0].body["messages"][0], spare.requests[0].body["model"]) == (
        DEVELOPER,
        "own",
    )
    assert spare.requests[0].headers["authorization"] == "Bearer spare-key"
    assert (eventually(lambda: gateway.records)[0].attempts, gateway.records[0].cost) == (2, None)


def test_a_retired_name_works_when_deepseek_is_the_spare(serve, upstream, spare):
    own = DeepSeekClient("own-key", spare.url, profile="generic", models={"deepseek-chat": "own"})
    gateway = serve(backend=Failover([own, DeepSeekClient("key", upstream.url)]))
    spare.script("From our own.", Reply(status=503))
    assert [gateway.chat(model="deepseek-chat").status_code for _ in range(2)] == [200, 200]
    assert spare.requests[0].body["model"] == "own"
    assert "thinking" not in spare.requests[0].body
    sent = upstream.requests[0].body
    assert (sent["model"], sent["thinking"]) == ("deepseek-flash", {"type": "disabled"})


def test_an_unreachable_upstream_is_passed_over_for_models_too(with_spare):
    assert with_spare(f"http://127.0.0.1:{free_port()}").http.get("/v1/models").status_code == 200


def test_after_its_cooldown_an_upstream_is_first_again(with_spare, upstream):
    gateway = with_spare(rest_seconds=0)
    upstream.script(Reply(status=503))
    assert [changes_of(gateway.chat()) for _ in range(2)] == [["failover", "upstream-model"], []]


def test_when_all_are_cooling_down_they_are_still_tried(with_spare, upstream, spare):
    gateway = with_spare()
    upstream.script(Reply(status=503))
    spare.script(Reply(status=503))
    failed = gateway.chat()
    assert (failed.status_code, failed.headers["x-should-retry"]) == (503, "false")
    assert gateway.chat().status_code == 200


def test_a_bad_request_or_a_begun_answer_stays_where_it_is(with_spare, upstream, spare):
    gateway = with_spare()
    upstream.script(Reply(status=400), Reply("a b", fault="cut", after=2))
    assert gateway.chat().status_code == 400
    assert "error" in events_of(gateway.chat(stream=True))[-1]
    assert not spare.requests


def test_a_callers_own_key_goes_to_the_first_upstream_only(with_spare, upstream, spare):
    upstream.script(Reply(status=402))
    assert (with_spare(auth=own_keys).chat().status_code, len(spare.requests)) == (429, 0)


class Threaded:
    """A prompt client that keeps threads of its own."""

    def __init__(self, name):
        self.name, self.is_down, self.calls = name, False, []

    def stream(self, prompt, conversation_id=None):
        if self.is_down:
            raise OSError
        self.calls.append((prompt, conversation_id))
        answer = type("Answer", (list,), {})([self.name])
        answer.conversation_id = f"{self.name}-{len(self.calls)}"
        return answer


def test_a_thread_is_handed_only_to_the_upstream_that_keeps_it(serve, stream):
    first, second = Threaded("a"), Threaded("b")
    gateway = serve(backend=Failover(map(PromptBackend, (first, second)), rest_seconds=0))
    conversation_id = None
    for text, first.is_down in [("1", False), ("2", True), ("3", True), ("4", False), ("5", False)]:
        _, conversation_id = gateway.turn(stream, [user(text)], conversation_id=conversation_id)

    opening = "User: 1\n\nAssistant: a\n\nUser: 2\n\nAssistant:"
    assert second.calls == [(opening, None), ("3", "b-1")]
    assert first.calls == [
        ("1", None),
        (f"{opening} b\n\nUser: 3\n\nAssistant: b\n\nUser: 4\n\nAssistant:", None),
        ("5", "a-2"),
    ]


def test_a_thread_of_an_upstream_that_then_failed_is_not_stored(serve):
    class FailsOnce(Threaded):
        async def stream(self, prompt, conversation_id=None):
            answer = super().stream(prompt, conversation_id)
            if len(self.calls) == 2:
                await anyio.sleep(0.1)
                raise OSError
            return answer

    client = FailsOnce("a")
    gateway = serve(backend=Failover([PromptBackend(client), DeepSeekClient()], rest_seconds=0))
    message, conversation_id = gateway.turn(False, [user("1")], n=2)
    gateway.turn(False, [user("2")], conversation_id=conversation_id)
    assert client.calls[-1] == (
        f"User: 1\n\nAssistant: {message.content}\n\nUser: 2\n\nAssistant:",
        None,
    )


def test_a_stored_thread_that_names_no_upstream_is_used_only_where_there_is_one(serve, tmp_path):
    client, store = Threaded("a"), SQLiteStore(tmp_path / "db")
    alone = serve(backend=PromptBackend(client), store=store)
    _, conversation_id = alone.turn(False, [user("1")])
    with closing(sqlite3.connect(store.path)) as db, db:
        # As the first release wrote it.
        stripped = "CAST(json_remove(CAST(value AS TEXT), '$.thread_upstream') AS BLOB)"
        edit = f"UPDATE contents SET value = {stripped} WHERE instr(value, 'thread_upstream')"
        assert db.execute(edit).rowcount == 1

    alone.turn(False, [user("2")], conversation_id=conversation_id)
    assert client.calls[-1] == ("2", "a-1")
    one_of_two = serve(backend=Failover([PromptBackend(client)] * 2), store=store)
    one_of_two.turn(False, [user("2")], conversation_id=conversation_id)
    assert client.calls[-1] == ("User: 1\n\nAssistant: a\n\nUser: 2\n\nAssistant:", None)


@pytest.mark.parametrize(
    "failure",
    [
        Reply(status=404, body=b"404: Not Found"),
        Reply(status=404, body=b'{"detail":"Not Found"}'),
        Reply("File Not Found", status=404),
        Reply(status=405, body=b""),
        Reply("Not implemented.", status=501),
        Reply(fault="garbage"),
    ],
)
def test_a_missing_route_cools_down_that_route_alone(failure, with_spare, upstream, spare, stream):
    gateway = with_spare()
    upstream.script(failure)
    for _ in range(2):
        assert "failover" in changes_of(gateway.respond(stream=stream))
        assert "failover" not in changes_of(gateway.chat(stream=stream))
    assert [request.path for request in upstream.requests] == [
        "/responses",
        *["/chat/completions"] * 2,
    ]


def test_a_missing_beta_route_does_not_cool_down_chat(with_spare, upstream):
    gateway = with_spare()
    upstream.script(Reply(status=404, body=b""))
    assert "failover" in changes_of(gateway.chat(tools=[tool(strict=True)]))
    assert changes_of(gateway.chat()) == []


def test_an_outage_cools_down_every_route(with_spare, upstream):
    gateway = with_spare()
    upstream.script(Reply(status=503))
    gateway.respond()
    assert "failover" in changes_of(gateway.chat())


def test_an_upstream_that_never_serves_a_format_is_not_asked(serve):
    gateway = serve(backend=Failover([PromptBackend(Threaded("a")), DeepSeekClient()]))
    assert changes_of(gateway.respond()) == ["failover"]
    assert gateway.sdk_chat().choices[0].message.content == "a"


@pytest.mark.parametrize(
    ("asked", "own_name", "is_pro"),
    [
        ("big", "deepseek-v4-pro", True),
        ("deepseek-flash", "deepseek-v4-pro", True),
        ("deepseek-v4-pro", "a-relays-name", True),
        ("deepseek-v4-pro", "deepseek-flash", False),
        ("deepseek-v4-pro", "deepseek-chat", False),
    ],
)
def test_repairs_go_by_the_model_that_answers(asked, own_name, is_pro, serve, upstream):
    upstream.judge = lambda request: None
    gateway = serve(backend=DeepSeekClient(models={asked: own_name}))
    assert gateway.chat([user([IMAGE])], model=asked).status_code == (400 if is_pro else 200)
    gateway.respond([DEVELOPER, user()], model=asked)
    sent = upstream.requests[-1].body
    assert (sent["model"], sent["input"][0]["role"]) == (
        own_name,
        "system" if is_pro else "developer",
    )
