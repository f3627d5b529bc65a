"""The upstream's replies for faults that the simulator has no name for."""

from dataclasses import replace
from itertools import islice
from typing import Any

import msgspec

from benchmarks.soak.questions import DROP_HEADER, Script
from deepseek_asgi.testing import Reply, ToolCall
from deepseek_asgi.testing.script import Received
from deepseek_asgi.testing.writing import ChatWriter, ResponsesWriter, Writer

REFUSAL = "The simulated upstream refuses."
# Longer than the worker takes to send its first blank line, and well within its timeout.
SLOW_SECONDS = 1.3
# They last longer than a call may take before it counts as hung.
EMPTY_CHUNKS, EMPTY_CHUNK_SECONDS = 4000, 0.05

# As OpenRouter and vLLM say it.
_FLAGGED = {"code": 403, "message": "Your input was flagged.", "metadata": {"flagged_input": "."}}
_BAD_REQUEST = {"code": 400, "message": REFUSAL, "type": "BadRequestError"}


def with_fault(reply: Reply, fault: str | None, script: Script, request: Received) -> Reply:
    """Return what the upstream sends in the place of the right reply."""
    match fault:
        case None | "hold" | "tear":
            # The valve acts on a word of the text.
            return reply
        case "drop":
            return replace(reply, headers={DROP_HEADER: "1"})
        case "429" | "500" | "502" | "503":
            return Reply(REFUSAL, status=int(fault))
        case "402":
            return Reply("Insufficient Balance", status=402)
        case "flagged":
            return Reply(status=403, body=msgspec.json.encode({"error": _FLAGGED}))
        case "400 under 200":
            return _failing_midway(reply, script, request, {"error": _BAD_REQUEST})
        case "billed error":
            return _failing_midway(reply, script, request, _billed_error(script, request))
        case "finish abort" | "finish error":
            return replace(reply, finish_reason=fault.removeprefix("finish "))
        case "empty chunks":
            calls = [ToolCall("idle", "")] * EMPTY_CHUNKS
            return replace(reply, tool_calls=calls, pace=EMPTY_CHUNK_SECONDS)
        case "slow":
            return replace(reply, delay=SLOW_SECONDS)
        case "slow 400":
            return Reply(REFUSAL, status=400, delay=SLOW_SECONDS)
        case "slow 503":
            # The gateway leaves so long a wait to its client, and cuts the body to invite a retry.
            return Reply(REFUSAL, status=503, delay=SLOW_SECONDS, headers={"retry-after": "60"})
    return replace(reply, fault=fault, after=script.after)


def _failing_midway(
    reply: Reply, script: Script, request: Received, failure: dict[str, Any]
) -> Reply:
    """An error under HTTP 200: the whole body, or the event after the first `script.after`."""
    if not request.body.get("stream"):
        return Reply(body=msgspec.json.encode(failure))
    writer: Writer = ChatWriter(request.body, reply)
    if _is_responses(request):
        writer = ResponsesWriter(request.body, reply)
        failure = {"type": "response.failed", "response": failure}
    return Reply(body=writer.format.frame([*islice(writer.events(), script.after), failure]))


def _billed_error(script: Script, request: Received) -> dict[str, Any]:
    names = ("prompt_tokens", "completion_tokens")
    if _is_responses(request):
        names = ("input_tokens", "output_tokens")
    usage = dict(zip(names, script.billed_tokens(), strict=True))
    return {"error": {"message": REFUSAL, "type": "server_error"}, "usage": usage}


def _is_responses(request: Received) -> bool:
    return request.path.endswith("/responses")
