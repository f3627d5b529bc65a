"""A `map_text` function that is still at work when its request ends."""

import asyncio
import threading
from contextlib import aclosing

from deepseek_asgi import Gateway
from deepseek_asgi.hooks.runner import TextMapper
from tests.support.samples import user
from tests.support.servers import TIMEOUT


async def test_it_is_given_no_more_texts(upstream, monkeypatch):
    has_begun, has_ended, is_done = threading.Event(), threading.Event(), threading.Event()
    texts = []
    map_request = TextMapper.request

    def map_and_tell(mapper, request):
        try:
            return map_request(mapper, request)
        finally:
            is_done.set()

    def slow(text):
        texts.append(text)
        has_begun.set()
        has_ended.wait(TIMEOUT)
        return text

    monkeypatch.setattr(TextMapper, "request", map_and_tell)
    gateway = Gateway(before=lambda turn: turn.map_text(slow), on_usage=lambda _: has_ended.set())
    async with aclosing(gateway):
        chat = gateway.openai("ann").chat.completions
        messages = [user("First."), user("Second.")]
        asking = asyncio.create_task(chat.create(model="deepseek-flash", messages=messages))
        assert await asyncio.to_thread(has_begun.wait, TIMEOUT)
        asking.cancel()
        assert await asyncio.to_thread(is_done.wait, TIMEOUT)
    assert texts == ["First."]
