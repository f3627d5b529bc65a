import pytest

from tests.messages.asking import post
from tests.support.servers import changes_of


@pytest.fixture
def send(gateway, upstream):
    """Return the body that the upstream got, and the changes other than the model's name."""

    def send(*messages, through=gateway, **body):
        reply = post(through, *messages, **body)
        assert reply.status_code == 200, reply.text
        changes = [name for name in changes_of(reply) if name != "claude-model"]
        return upstream.requests[-1].body, changes

    return send
