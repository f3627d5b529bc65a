from starlette.testclient import TestClient


def setup(upstream):
    upstream.script("Reykjavik.", "Mounted.")


def check(page):
    """The page's own app serves the route too."""
    messages = [{"role": "user", "content": "Hello"}]
    request = {"model": "claude-opus-5", "max_tokens": 16, "messages": messages}
    with TestClient(page.names["app"]) as client:
        reply = client.post("/v1/messages", json=request, headers={"x-api-key": "s3cret"})
    assert reply.json()["content"] == [{"type": "text", "text": "Mounted."}]
