"""Keep-alives come from a task of their own, which must heed what the host does to the request."""

import asyncio

import anyio
import pytest
from starlette.responses import PlainTextResponse

from deepseek_asgi import allow_anyone, create_app
from deepseek_asgi.backends.base import Backend, UpstreamResponse
from deepseek_asgi.repairs.profiles import DEEPSEEK
from deepseek_asgi.testing import Reply
from tests.support.servers import eventually

INTERVAL = 0.3


class SlowToClose(Backend):
    """It never answers, and a keep-alive falls due while it closes."""

    profile = DEEPSEEK

    def __init__(self):
        self.time_out = None

    def send(self, request):
        async def silence():
            try:
                self.time_out()
                await anyio.sleep_forever()
                yield []
            finally:
                with anyio.CancelScope(shield=True):
                    await anyio.sleep(3 * INTERVAL)

        response = UpstreamResponse()
        response.batches = silence()
        return response


@pytest.mark.usefixtures("steady_clock")
def test_none_begins_once_the_host_has_cancelled_the_request(host, stream):
    backend = SlowToClose()
    inner = create_app(
        auth=allow_anyone, backend=backend, ping_interval=INTERVAL, keepalive_after=INTERVAL
    )

    async def with_timeout(scope, receive, send):
        with anyio.CancelScope() as timeout:
            backend.time_out = timeout.cancel
            await inner(scope, receive, send)
        await PlainTextResponse("Too slow.", 504)(scope, receive, send)

    reply = host(with_timeout, lifespan="off").chat(stream=stream)
    assert (reply.status_code, reply.text) == (504, "Too slow.")


def test_a_cancellation_that_the_host_has_swallowed_does_not_stop_them(host, upstream, stream):
    inner = create_app(auth=allow_anyone, ping_interval=0.02, keepalive_after=0.02)

    async def careless(scope, receive, send):
        asyncio.current_task().cancel()
        with pytest.raises(asyncio.CancelledError):
            await asyncio.sleep(0)
        await inner(scope, receive, send)

    upstream.script(Reply(queue=5))
    request = {"model": "deepseek-flash", "input": "Hello", "stream": stream}
    with host(careless, lifespan="off").http.stream("POST", "/v1/responses", json=request) as reply:
        assert next(reply.iter_raw()).startswith(b": ping" if stream else b"\n")


def test_an_exception_from_the_hosts_send_ends_the_run_and_is_logged(
    host, upstream, stream, caplog
):
    records = []
    inner = create_app(
        auth=allow_anyone, ping_interval=0.05, keepalive_after=0.05, on_usage=records.append
    )

    async def faulty(scope, receive, send):
        async def fail_on_keepalive(message):
            if message.get("more_body") and not message["body"].strip(b": ping\n"):
                raise ValueError("The host's own bug.")
            await send(message)

        await inner(scope, receive, fail_on_keepalive)

    upstream.script(Reply(queue=5))
    request = {"model": "deepseek-flash", "input": "Hello", "stream": stream}
    with host(faulty, lifespan="off").http.stream("POST", "/v1/responses", json=request) as reply:
        assert b"internal_error" in next(reply.iter_raw())
        [record] = eventually(lambda: records)
    assert record.error == "internal_error"
    assert "The host's own bug." in caplog.text
