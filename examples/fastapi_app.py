"""A FastAPI app with a login of its own, whose logged-in users get an OpenAI API.

    DEMO_PASSWORD=open-sesame uvicorn examples.fastapi_app:app

POST {"name": "me", "password": "open-sesame"} to /login, and give the token to the OpenAI SDK as
its `api_key`, with `base_url="http://127.0.0.1:8000/v1"`.
"""

import os
import secrets
from typing import Annotated

from fastapi import Body, FastAPI, HTTPException
from starlette.authentication import AuthCredentials, AuthenticationBackend, SimpleUser
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.requests import HTTPConnection

from deepseek_asgi import DeepSeekMiddleware, host_user

PASSWORD = os.environ["DEMO_PASSWORD"]


class Sessions(AuthenticationBackend):
    """Stands for whatever login your app has."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}

    async def authenticate(self, conn: HTTPConnection) -> tuple[AuthCredentials, SimpleUser] | None:
        name = self.names.get(conn.headers.get("authorization", "").removeprefix("Bearer "))
        return (AuthCredentials(), SimpleUser(name)) if name else None


sessions = Sessions()
app = FastAPI()
app.add_middleware(DeepSeekMiddleware, auth=host_user)
# The last one added is outermost, and the login has to come first.
app.add_middleware(AuthenticationMiddleware, backend=sessions)


@app.post("/login")
def login(name: Annotated[str, Body()], password: Annotated[str, Body()]) -> dict[str, str]:
    if not secrets.compare_digest(password.encode(), PASSWORD.encode()):
        raise HTTPException(401, "Wrong password.")
    token = secrets.token_urlsafe()
    sessions.names[token] = name
    return {"token": token}
