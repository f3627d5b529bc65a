import pytest

from deepseek_asgi import DeepSeekClient, Failover, own_keys
from deepseek_asgi.testing import Reply, Simulator
from tests.support.samples import user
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
def test_a_failing_upstream_is_passed_over_and_rested(failure, with_spare, upstream, spare, stream):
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


def test_after_its_rest_an_upstream_is_first_again(with_spare, upstream):
    gateway = with_spare(rest_seconds=0)
    upstream.script(Reply(status=503))
    assert [changes_of(gateway.chat()) for _ in range(2)] == [["failover", "upstream-model"], []]


def test_when_all_are_at_rest_they_are_still_tried(with_spare, upstream, spare):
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
    assert (with_spare(auth=own_keys).chat().status_code, len(spare.requests)) == (402, 0)
