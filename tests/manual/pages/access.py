from types import SimpleNamespace

from starlette.testclient import TestClient


async def find_user(authorization):
    return SimpleNamespace(id=7) if authorization == "Bearer token" else None


def setup(page):
    def try_the_function():
        with TestClient(page.names["app"]) as client:
            assert client.get("/v1/models").status_code == 401
            assert client.get("/v1/models", headers={"authorization": "Bearer token"}).is_success

    page.names["find_user"] = find_user
    page.before("allowed_origins", try_the_function)


def check(page):
    with TestClient(page.names["app"]) as client:
        # No one is logged in, so the allowed site gets as far as a 401.
        for site, status in [("app", 401), ("other", 403)]:
            headers = {"origin": f"https://{site}.example.com"}
            assert client.get("/v1/models", headers=headers).status_code == status
