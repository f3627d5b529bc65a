"""Callers with a DeepSeek key of their own, on a gateway that has several upstreams."""

from deepseek_asgi import Caller, DeepSeekClient, Failover
from deepseek_asgi.testing import Reply


def own_or_ours(request):
    has_own_key = request.headers["authorization"] == "Bearer own"
    return Caller("ann", deepseek_key="sk-of-ann" if has_own_key else None)


def test_a_failure_with_an_own_key_does_not_put_the_upstream_last(serve, upstream):
    backend = Failover([DeepSeekClient(key, max_retries=0) for key in ("sk-first", "sk-second")])
    gateway = serve(auth=own_or_ours, backend=backend)
    upstream.script(Reply(status=503))
    assert gateway.chat(key="own").status_code == 503
    assert gateway.chat().status_code == 200
    keys = [request.headers["authorization"] for request in upstream.requests]
    assert keys == ["Bearer sk-of-ann", "Bearer sk-first"]


def test_an_own_key_is_no_way_around_the_safety_check(serve, upstream):
    backend = Failover([DeepSeekClient("local", upstream.url, profile="generic"), DeepSeekClient()])
    reply = serve(auth=own_or_ours, backend=backend, safety_check="high").chat(key="own")
    assert reply.status_code == 400
    assert "has the safety check" in reply.json()["error"]["message"]
    assert not upstream.requests
