"""An upstream that can't be called for lack of a descriptor is our overload, not its outage."""

from contextlib import contextmanager

import pytest

from deepseek_asgi import DeepSeekClient, GatewayError
from tests.support.servers import ASK

resource = pytest.importorskip("resource")


@contextmanager
def no_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    # The standard streams hold all three. Descriptors that are open stay usable.
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost"])
async def test_it_is_an_overload_that_is_logged_once_and_passes(name, upstream, caplog):
    base_url = upstream.url.replace("127.0.0.1", name)
    request = {"model": "deepseek-flash", "messages": ASK}
    # Another client's call first, so that no module is left to import.
    async with DeepSeekClient(base_url=base_url) as client:
        await client.chat(**request)
    async with DeepSeekClient(base_url=base_url, max_retries=0) as client:
        for _ in range(3):
            with pytest.raises(GatewayError) as raised, no_descriptors():
                await client.chat(**request)
            assert (raised.value.status, raised.value.code) == (503, "gateway_overloaded")
        assert await client.chat(**request)
    [warning] = [line for line in caplog.messages if "Out of file descriptors" in line]
    assert "ulimit -n" in warning
