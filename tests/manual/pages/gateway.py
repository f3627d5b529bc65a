from dataclasses import dataclass
from typing import Annotated

from fastapi import Header

from deepseek_asgi.testing import Reply, ToolCall


@dataclass
class User:
    id: int
    company: str


def current_user(authorization: Annotated[str, Header()]):
    assert authorization == "Bearer the-users-token"
    return User(7, "acme")


def setup(page, upstream):
    page.names.update(User=User, current_user=current_user)
    call = Reply(tool_calls=[ToolCall("stock", {"part": "bolt"})])
    upstream.script("Seven.", call, "Seven are left.")


def check(page, upstream):
    assert upstream.requests[2].body["messages"][-1]["content"] == "7"
    assert page.names["result"].output == "Seven are left."
    assert page.names["spending"].cost > 0
    assert page.names["data"]["caller"] == "ann"
    assert page.names["data"]["chats"]
