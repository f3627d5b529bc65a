"""Two agents have worked through a gateway that has since stopped."""

import json

from msgspec.structs import replace
from platformdirs import user_data_path
from starlette.testclient import TestClient

from deepseek_asgi import allow_anyone, create_app
from deepseek_asgi.testing import Reply
from deepseek_asgi.usage.prices import DEEPSEEK_PRICES

# The program, its model, how many requests it sends, and the prompt tokens of each that hit.
WORK = [
    ("claude-cli/2.1", "deepseek-flash", 12, 48_000),
    ("codex_exec/0.177", "deepseek-v4-pro", 5, 45_500),
]
MESSAGES = [{"role": "user", "content": "Go on."}]


def setup(upstream):
    folder = user_data_path("deepseek-asgi", appauthor=False, ensure_exists=True)
    app = create_app(
        auth=allow_anyone,
        store=f"sqlite:///{folder / 'store.sqlite3'}",
        usage_totals=True,
        # So that the costs are the same at any hour.
        prices=replace(DEEPSEEK_PRICES, off_peak_factor=1),
    )
    with TestClient(app) as client:
        for program, model, requests, hits in WORK:
            for _ in range(requests):
                upstream.script(reply_with(hits))
                client.post(
                    "/v1/chat/completions",
                    json={"model": model, "messages": MESSAGES},
                    headers={"User-Agent": program},
                ).raise_for_status()


def reply_with(hits):
    message = {"role": "assistant", "content": "Done."}
    completion = {
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": 50_000,
            "prompt_cache_hit_tokens": hits,
            "completion_tokens": 400,
        },
    }
    return Reply(body=json.dumps(completion).encode(), headers={"Content-Type": "application/json"})
