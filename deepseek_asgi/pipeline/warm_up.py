"""The answer to a warm-up (`generate: false`), for which no model is asked."""

import time

from deepseek_asgi.backends.base import Batches
from deepseek_asgi.formats.codec import JSON, without_nulls
from deepseek_asgi.formats.reply import ReplyBuilder
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.repairs.draft import Draft


async def empty_answer(draft: Draft, reply: ReplyBuilder, run: Run) -> Batches:
    """Give the reply a response with no output, as an upstream would, and yield its events."""
    # The next turn would take a wrong file id for one that has gone since.
    await run.outgoing(draft)
    reasoning = reply.request.get("reasoning") or {}
    # The specification requires these, which otherwise come from the upstream.
    response: JSON = {
        "status": "in_progress",
        "output": [],
        "completed_at": None,
        "previous_response_id": None,
        "background": False,
        "service_tier": "default",
        "truncation": "disabled",
        "text": {"format": {"type": "text"}},
        "reasoning": {"effort": None, "summary": None, **reasoning},
        "max_output_tokens": None,
        "max_tool_calls": None,
        "safety_identifier": None,
        "prompt_cache_key": None,
    }
    sampling = {
        "temperature": 1,
        "top_p": 1,
        "top_logprobs": 0,
        "presence_penalty": 0,
        "frequency_penalty": 0,
    }
    response |= sampling | without_nulls({field: reply.request.get(field) for field in sampling})
    completed = {
        **response,
        "status": "completed",
        "completed_at": int(time.time()),
        "usage": {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0},
    }
    yield reply.reader(0).read_events(
        [
            {"type": "response.created", "response": response},
            {"type": "response.completed", "response": completed},
        ]
    )
