from deepseek_asgi.testing import Reply


def setup(upstream):
    upstream.script(Reply("Content Exists Risk", status=400))


def check(upstream):
    [request] = upstream.requests
    assert request.body["safety_check"] == {"level": "high"}
    assert len(request.body["user_id"]) == 64
