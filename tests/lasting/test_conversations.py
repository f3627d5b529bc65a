"""The Conversations API, on every store."""

import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from deepseek_asgi import (
    DeepSeekMiddleware,
    GatewayError,
    MemoryStore,
    PostgresStore,
    RedisStore,
    SQLiteStore,
    allow_anyone,
)
from deepseek_asgi.state.store import StoreError
from deepseek_asgi.testing import Reply, ToolCall
from tests.lasting.conftest import KEYS, STALLED, as_owner, code_of, ended, leave_in_mid_answer
from tests.support.responses import checked
from tests.support.samples import OBJECT, assistant, user
from tests.support.servers import eventually
from tests.support.shared import assert_valid

TOOLS = [{"type": "function", "name": "stock", "parameters": OBJECT}]


def create(client, **body):
    return client.openai.conversations.create(**body).id


def texts(client, conversation):
    items = client.openai.conversations.items.list(conversation, order="asc", limit=100)
    return [item.content[0].text for item in items if item.type == "message"]


def valid(name, reply):
    assert reply.status_code == 200, reply.text
    assert_valid(name, reply.json())
    return reply.json()


def test_each_route_gives_what_the_specification_says(replica):
    one, other = replica(), replica()
    body = {"metadata": {"title": "七\x00<b>"}, "items": [user("One"), assistant("Two")]}
    made = valid("ConversationResource", one.http.post("/v1/conversations", json=body))
    path = f"/v1/conversations/{made['id']}"
    assert made["metadata"] == body["metadata"]
    assert valid("ConversationResource", other.http.get(path)) == made
    renamed = valid("ConversationResource", other.http.post(path, json={"metadata": {"a": "b"}}))
    assert renamed == made | {"metadata": {"a": "b"}} == one.http.get(path).json()

    more = {"items": [user("Three")]}
    [added] = valid("ConversationItemList", one.http.post(f"{path}/items", json=more))["data"]
    page = valid("ConversationItemList", other.http.get(f"{path}/items?limit=2"))
    assert (page["data"][0], page["has_more"]) == (added, True)
    item_path = f"{path}/items/{page['last_id']}"
    assert valid("ConversationItem", one.http.get(item_path)) == page["data"][1]
    assert valid("ConversationResource", one.http.delete(item_path)) == renamed
    assert code_of(one.http.get(item_path)) == code_of(one.http.delete(item_path))
    assert code_of(one.http.get(item_path)) == (404, "item_not_found")
    assert texts(other, made["id"]) == ["One", "Three"]

    assert valid("DeletedConversationResource", other.http.delete(path))["id"] == made["id"]
    assert code_of(one.http.get(path)) == code_of(one.http.delete(path))
    assert code_of(one.respond(conversation=made["id"])) == (404, "conversation_not_found")


@pytest.mark.parametrize("way", [{}, {"stream": True}, {"background": True, "stream": True}])
def test_a_turn_reads_the_items_and_adds_its_own(replica, upstream, way):
    one, other = replica(), replica()
    conversation = create(one, items=[user("Earlier"), assistant("Noted")])
    upstream.script(Reply(tool_calls=[ToolCall("stock", {"part": "a"}, "c1")]), "Seven.")
    first = checked(one.respond("Bolts?", conversation=conversation, tools=TOOLS, **way))
    assert first["conversation"] == {"id": conversation}
    result = {"type": "function_call_output", "call_id": "c1", "output": "7"}
    second = checked(other.respond([result], conversation={"id": conversation}, tools=TOOLS, **way))

    sent = upstream.requests[-1].body
    assert "conversation" not in sent
    kinds = [item.get("role") or item["type"] for item in sent["input"]]
    assert kinds == ["user", "assistant", "user", "reasoning", "function_call", result["type"]]
    assert texts(one, conversation) == ["Earlier", "Noted", "Bolts?", "Seven."]
    page = valid("ConversationItemList", one.http.get(f"/v1/conversations/{conversation}/items"))
    assert page["first_id"] == second["output"][-1]["id"]
    assert one.http.get(f"/v1/responses/{second['id']}").json() == second


def test_a_failed_turn_adds_nothing_and_store_false_keeps_only_the_items(gateway, upstream):
    conversation = create(gateway)
    upstream.script(Reply(status=500), Reply(status=500), "Yes.")
    assert gateway.respond("Lost", conversation=conversation).is_error
    queued = gateway.respond("Lost", conversation=conversation, background=True).json()
    assert ended(gateway, queued["id"])["status"] == "failed"
    response = checked(gateway.respond("Kept", conversation=conversation, store=False))
    assert texts(gateway, conversation) == ["Kept", "Yes."]
    assert gateway.http.get(f"/v1/responses/{response['id']}").status_code == 404


def test_turns_at_once_neither_interleave_nor_lose_items(replica, upstream):
    replicas = [replica(), replica()]
    conversation = create(replicas[0])
    upstream.answer = lambda asked: Reply("a" + asked.body["input"][-1]["content"], delay=0.2)

    def turn(number):
        checked(replicas[number % 2].respond([user(str(number))], conversation=conversation))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(turn, range(16)))
    listed = texts(replicas[1], conversation)
    assert sorted(map(int, listed[::2])) == list(range(16))
    assert listed[1::2] == ["a" + question for question in listed[::2]]


def test_items_that_repeat_an_id_can_still_be_paged_through(gateway):
    same = {**assistant("Again"), "id": "msg_same"}
    conversation = create(gateway, items=[same] * 3)
    gateway.openai.conversations.items.create(conversation, items=[same] * 2)
    ids = [item.id for item in gateway.openai.conversations.items.list(conversation, limit=1)]
    assert (len(set(ids)), ids[-1]) == (5, "msg_same")


def test_the_list_is_the_callers_own_with_the_last_used_first(replica):
    gateway = replica()
    ids = [create(gateway) for _ in range(5)]
    as_bob = {"authorization": f"Bearer {KEYS['bob']}"}
    bobs = gateway.http.post("/v1/conversations", headers=as_bob).json()
    gateway.respond(conversation=ids[1])
    gateway.openai.conversations.retrieve(ids[0])
    listed, query = [], {"limit": 2}
    for has_more in (True, True, False):
        page = gateway.http.get("/v1/conversations", params=query).json()
        assert page["has_more"] == has_more
        listed += [each["id"] for each in page["data"]]
        query["after"] = page["last_id"]
    assert listed == [ids[number] for number in (1, 4, 3, 2, 0)]
    assert gateway.http.get("/v1/conversations", params=query).json()["data"] == []
    assert gateway.http.get("/v1/conversations", headers=as_bob).json()["data"] == [bobs]
    for method, rest in [("GET", ""), ("DELETE", ""), ("GET", "/items")]:
        reply = gateway.http.request(method, f"/v1/conversations/{bobs['id']}{rest}")
        assert code_of(reply) == (404, "conversation_not_found")
    assert gateway.http.get("/v1/conversations", params={"after": bobs["id"]}).status_code == 400


def test_deleting_removes_the_text_and_the_responses_but_nothing_else(replica, upstream, store):
    one, other = replica(), replica()
    shared_opening = [user("Shared opening")]
    conversation, neighbour = create(one), create(one)
    calling = Reply(reasoning="PRIVATE thought", tool_calls=[ToolCall("stock", {"part": "a"})])
    upstream.script(calling, "PRIVATE answer", "Public", "Public", STALLED)
    first = checked(one.respond(shared_opening, conversation=conversation, tools=TOOLS))
    second = checked(
        one.respond("PRIVATE", conversation=conversation, background=True, stream=True)
    )
    outside = checked(one.respond(shared_opening))
    beside = checked(one.respond(shared_opening, conversation=neighbour))
    running = leave_in_mid_answer(one, "PRIVATE", conversation=conversation, background=True)

    other.openai.conversations.delete(conversation)
    eventually(lambda: upstream.requests[-1].disconnected and not one.pipeline.runs)
    for response in (first, second, running[0]["response"]):
        assert one.http.get(f"/v1/responses/{response['id']}").status_code == 404
    left = str(as_owner(store, "export"))
    assert "PRIVATE" not in left
    assert "word0" not in left
    for response in (outside, beside):
        checked(one.respond(previous_response_id=response["id"]))


def test_on_sqlite_the_deleted_text_is_not_in_the_file(serve, tmp_path):
    gateway = serve(store=f"sqlite:///{tmp_path}/db")
    conversation = create(gateway, metadata={"title": "PRIVATE"}, items=[user("PRIVATE")])
    checked(gateway.respond("PRIVATE", conversation=conversation, background=True, stream=True))
    assert any(b"PRIVATE" in file.read_bytes() for file in tmp_path.glob("db*"))
    item = gateway.openai.conversations.items.create(conversation, items=[user("SECRET")]).data[0]
    gateway.openai.conversations.items.delete(item.id, conversation_id=conversation)
    assert not any(b"SECRET" in file.read_bytes() for file in tmp_path.glob("db*"))
    gateway.openai.conversations.delete(conversation)
    assert not any(b"PRIVATE" in file.read_bytes() for file in tmp_path.glob("db*"))


def test_a_turn_whose_conversation_is_deleted_meanwhile_stores_nothing(replica, upstream, store):
    gateway = replica()
    conversation = create(gateway)

    def delete_and_answer(request):
        gateway.openai.conversations.delete(conversation)
        return Reply("PRIVATE")

    upstream.answer = delete_and_answer
    assert checked(gateway.respond("PRIVATE", conversation=conversation))["store"] is False
    assert "PRIVATE" not in str(as_owner(store, "export"))


def test_a_full_store_refuses_writes_and_evicts_no_conversation(replica, upstream, store):
    if not isinstance(store, str):
        small = MemoryStore(max_bytes=100_000)
    elif store.startswith("sqlite"):
        small = SQLiteStore(store.removeprefix("sqlite:///"), max_bytes=100_000)
    else:
        kind = RedisStore if store.startswith("redis") else PostgresStore
        small = kind(store, max_bytes_per_caller=50_000)
    gateway = replica(store=small)
    large = [user("x" * 9000)]
    ids = [create(gateway, items=large) for _ in range(5)]
    for number in range(15):
        gateway.chat([user(f"{number}" + "y" * 9000)])
    asked = len(upstream.requests)
    with pytest.raises(openai.APIStatusError, match="no room"):
        create(gateway, items=large)
    with pytest.raises(openai.APIStatusError, match="no room"):
        gateway.openai.conversations.items.create(ids[0], items=large)
    assert code_of(gateway.respond(large, conversation=ids[0])) == (507, "store_full")
    assert len(upstream.requests) == asked
    assert [texts(gateway, each) for each in ids] == [["x" * 9000]] * 5
    as_bob = {"authorization": f"Bearer {KEYS['bob']}"}
    assert gateway.http.post("/v1/conversations", json={"items": large}, headers=as_bob).is_success
    gateway.openai.conversations.delete(ids[0])
    create(gateway, items=large)


def test_it_expires_if_the_owner_sets_a_lifetime(replica):
    gateway = replica(conversation_ttl=0.5)
    path = f"/v1/conversations/{create(gateway)}"
    eventually(lambda: gateway.http.get(path).status_code == 404)
    assert gateway.http.get("/v1/conversations").json()["data"] == []


def test_without_one_it_outlasts_the_responses_on_sqlite(serve, tmp_path, monkeypatch):
    gateway = serve(store=f"sqlite:///{tmp_path}/db")
    conversation = create(gateway)
    response = checked(gateway.respond("Long ago", conversation=conversation))
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 20 * 365 * 86400)
    assert gateway.http.get(f"/v1/responses/{response['id']}").status_code == 404
    assert texts(gateway, conversation)[0] == "Long ago"


def test_an_answer_that_cannot_be_added_is_an_error(serve, upstream):
    store = MemoryStore()
    gateway = serve(store=store)
    conversation = create(gateway)

    async def down(changes):
        raise StoreError("down")

    def fail_from_now(request):
        store.logs.write = down
        return Reply("Yes.")

    upstream.answer = fail_from_now
    reply = gateway.respond(conversation=conversation)
    assert (*code_of(reply), reply.headers["x-should-retry"]) == (503, "store_unavailable", "false")


def test_mixing_the_two_kinds_of_id_is_explained(gateway):
    chat_id, conversation = gateway.chat().json()["conversation_id"], create(gateway)
    mixed = [
        gateway.chat(conversation_id=conversation),
        gateway.chat(conversation=conversation),
        gateway.respond(conversation=chat_id),
        gateway.respond(conversation_id=conversation),
        gateway.respond(previous_response_id=conversation),
        gateway.http.get(f"/v1/conversations/{chat_id}"),
    ]
    assert [code_of(reply) for reply in mixed] == [(400, "wrong_kind_of_id")] * len(mixed)
    assert all("two kinds" in reply.text for reply in mixed)
    assert gateway.chat(conversation_id=chat_id).is_success
    both = gateway.respond(conversation=conversation, previous_response_id="resp_1")
    assert code_of(both) == (400, "mutually_exclusive_parameters")


@pytest.mark.parametrize(
    ("rest", "body", "param"),
    [
        ("", {}, "metadata"),
        ("", {"metadata": {"a": 1}}, "metadata[...]"),
        ("", {"metadata": {str(key): "" for key in range(17)}}, "metadata"),
        ("/items", {"items": [user()] * 21}, "items"),
        ("/items", {"items": [{"content": "No role"}]}, "items[0].role"),
        ("/items", {"items": "Hello"}, "items"),
    ],
)
def test_a_bad_body_is_named_and_changes_nothing(gateway, rest, body, param):
    conversation = create(gateway, metadata={"kept": "yes"})
    reply = gateway.http.post(f"/v1/conversations/{conversation}{rest}", json=body)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
    assert gateway.openai.conversations.retrieve(conversation).metadata == {"kept": "yes"}
    assert texts(gateway, conversation) == []


def test_it_cannot_grow_beyond_what_a_turn_could_use(serve):
    gateway = serve(max_body_bytes=10_000)
    conversation = create(gateway, items=[user("x" * 6000)])
    reply = gateway.http.post(
        f"/v1/conversations/{conversation}/items", json={"items": [user("x" * 6000)]}
    )
    assert code_of(reply) == (413, "request_too_large")


def test_items_are_no_way_round_the_hooks(serve, upstream):
    routes = []

    def before(turn):
        routes.append(turn.route)
        if "password" in turn.user_text:
            raise GatewayError(403, "No.")
        turn.map_text(lambda text: text.replace("ann@example.com", "[email]"))

    gateway = serve(before=before)
    conversation = create(gateway, items=[user("I am ann@example.com")])
    with pytest.raises(openai.PermissionDeniedError):
        gateway.openai.conversations.items.create(conversation, items=[user("password")])
    assert texts(gateway, conversation) == ["I am [email]"]
    checked(gateway.respond([], conversation=conversation))
    assert routes == ["conversations", "conversations", "responses"]


def test_the_hosts_context_keeps_its_place_and_is_never_listed(serve, upstream):
    gateway = serve(before=lambda turn: turn.add_context(f"HIDDEN for {turn.user_text}"))
    conversation = create(gateway)
    for text in ("one", "two", "three"):
        checked(gateway.respond(text, conversation=conversation))
    _, earlier, later = (
        [item["content"] for item in each.body["input"]] for each in upstream.requests
    )
    assert later[: len(earlier)] == earlier
    assert str(later).count("HIDDEN") == 3
    assert "HIDDEN" not in gateway.http.get(f"/v1/conversations/{conversation}/items").text


@pytest.mark.parametrize("routes", [None, ["responses", "conversations"]])
def test_a_host_keeps_its_own_routes_unless_it_asks(host, routes):
    async def own(request):
        return PlainTextResponse("the host's")

    paths = ["/v1/conversations", "/v1/responses/7/cancel"]
    app = Starlette(routes=[Route(path, own, methods=["POST"]) for path in paths])
    client = host(DeepSeekMiddleware(app, auth=allow_anyone, routes=routes))
    assert [client.http.post(path).text == "the host's" for path in paths] == [not routes, True]
    response_id = ended(client, client.respond(background=True).json()["id"])["id"]
    assert code_of(client.http.post(f"/v1/responses/{response_id}/cancel"))[0] == 409


def test_it_cannot_gather_more_values_than_a_request_may_have(gateway):
    conversation = create(gateway)
    body = {"items": [user() | {"extra": [0] * 200_000}]}
    path = f"/v1/conversations/{conversation}/items"
    first, *others = (gateway.http.post(path, json=body) for _ in range(3))
    assert [reply.status_code for reply in others] == [200, 413]
    gateway.openai.conversations.items.delete(
        first.json()["first_id"], conversation_id=conversation
    )
    assert gateway.http.post(path, json=body).status_code == 200


def test_an_id_that_a_path_cannot_hold_is_replaced(gateway):
    conversation = create(gateway, items=[user() | {"id": "a/b"}])
    [item] = gateway.openai.conversations.items.list(conversation)
    gateway.openai.conversations.items.delete(item.id, conversation_id=conversation)
    assert texts(gateway, conversation) == []


def test_its_turns_can_be_recorded_and_replayed(command, upstream, tmp_path):
    def talk(gateway):
        conversation = create(gateway, items=[user("Earlier"), assistant("Noted")])
        checked(gateway.respond("One", conversation=conversation))
        checked(gateway.respond("Two", conversation=conversation, background=True, stream=True))
        return texts(gateway, conversation)

    upstream.script("First", "Second")
    recorded = talk(command("--record", tmp_path / "tapes"))
    assert talk(command("--replay", tmp_path / "tapes")) == recorded
    assert (recorded[-1], len(upstream.requests)) == ("Second", 2)
