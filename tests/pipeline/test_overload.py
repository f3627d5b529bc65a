import pytest

from deepseek_asgi import api_keys
from deepseek_asgi.testing import Reply
from tests.support.samples import user
from tests.support.servers import eventually, read_until

KEYS = api_keys({name: name for name in "abc"})
STALL = Reply(fault="stall", after=1)


def test_over_the_cap_is_a_quick_503_until_a_slot_is_free(serve, upstream, stream):
    gateway = serve(max_in_flight=1, queue_timeout=0.1)
    upstream.script(STALL)
    with gateway.open_socket(stream=stream):
        eventually(lambda: upstream.requests)
        refused = gateway.chat(stream=stream)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    eventually(lambda: len(gateway.records) == 2)
    assert gateway.chat(stream=stream).status_code == 200
    assert len(upstream.requests) == 2


def test_a_waiting_request_gets_the_slot_unless_it_has_left(serve, upstream):
    gateway = serve(max_in_flight=1, queue_timeout=30)
    upstream.script(STALL)
    with gateway.open_socket(stream=True) as holder:
        read_until(holder, b"data:")
        with gateway.open_socket() as patient:
            gateway.open_socket(stream=True).close()
            assert eventually(lambda: gateway.records)[0].attempts == 0
            holder.close()
            assert read_until(patient, b"\r\n").startswith(b"HTTP/1.1 200")
    assert len(upstream.requests) == 2


def test_one_caller_cannot_starve_the_rest(serve, upstream):
    gateway = serve(auth=KEYS, max_in_flight=2, max_in_flight_per_caller=1, queue_timeout=0.1)
    upstream.script(STALL)
    with gateway.open_socket("a"):
        eventually(lambda: upstream.requests)
        assert gateway.chat(key="a").json()["error"]["code"] == "too_many_in_flight"
        assert gateway.chat(key="b").status_code == 200


@pytest.mark.usefixtures("steady_clock")
def test_more_choices_than_slots_take_turns(serve, upstream, stream):
    upstream.answer = lambda request: Reply("Slow.", delay=0.2)
    assert serve(max_in_flight_per_caller=2, queue_timeout=0.1).turn(stream, n=5)[1]


def test_bodies_share_a_bound_of_which_one_caller_gets_half(serve):
    gateway = serve(auth=KEYS, max_body_bytes=1000, max_buffered_bytes=2000)
    large = [user("x" * 700)]
    with gateway.open_socket("a", length=1000, messages=large):
        eventually(lambda: gateway.pipeline.buffers.total > 700)
        assert [gateway.chat(large, key=key).status_code for key in "ab"] == [503, 200]
        with gateway.open_socket("b", length=1000, messages=large):
            eventually(lambda: len(gateway.records) == 2 and gateway.pipeline.buffers.total > 1400)
            assert gateway.chat(large, key="c").status_code == 503
    eventually(lambda: gateway.pipeline.buffers.total == 0)


def test_a_slow_upload_is_ended(serve):
    with serve(upload_timeout=0.1).open_socket(length=1000) as connection:
        assert read_until(connection, b"upload_timeout").startswith(b"HTTP/1.1 408")
