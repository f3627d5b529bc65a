"""The Conversations API, on every store."""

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
    allow_anyone,
)
from deepseek_asgi.state.store import StoreError
from deepseek_asgi.testing import Reply, ToolCall
from tests.lasting.conftest import KEYS, TOOLS, code_of, create, ended, texts
from tests.support.responses import checked
from tests.support.samples import assistant, user
from tests.support.shared import assert_valid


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
