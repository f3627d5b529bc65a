"""A Starlette app that serves the OpenAI API to callers with a key, and asks DeepSeek itself.

WEB_KEY=s3cret uvicorn examples.starlette_app:app
"""

import os

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from deepseek_asgi import DeepSeekClient, DeepSeekMiddleware, api_keys

deepseek = DeepSeekClient()
keys = api_keys({"web": os.environ["WEB_KEY"]})


async def haiku(request: Request) -> PlainTextResponse:
    # The middleware guards only its own routes.
    if not keys(request):
        return PlainTextResponse("Send your key.", 401)
    messages = [{"role": "user", "content": "Write a haiku about backpressure."}]
    reply = await deepseek.chat(model="deepseek-flash", messages=messages)
    return PlainTextResponse(reply["choices"][0]["message"]["content"])


app = Starlette(
    routes=[Route("/haiku", haiku)],
    middleware=[Middleware(DeepSeekMiddleware, auth=keys)],
)
