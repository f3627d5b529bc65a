from deepseek_asgi.testing import Reply


def setup(upstream):
    upstream.script(Reply("Write on Monday, test on Tuesday, and then rest.", pace=0.01))


def check(upstream):
    [request] = upstream.requests
    assert not request.disconnected
