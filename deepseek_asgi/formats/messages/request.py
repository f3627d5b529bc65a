"""Translates a Messages request into a chat request."""

from collections.abc import Iterator

from deepseek_asgi.errors import bad_request, unsupported
from deepseek_asgi.formats.codec import JSON, without, without_nulls
from deepseek_asgi.formats.messages.history import History
from deepseek_asgi.formats.messages.shapes import MessagesRequest
from deepseek_asgi.formats.messages.tools import Toolbox
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.formats.translators import TranslatedRequest

# The last is DeepSeek's own, in all of its formats.
_SAME_IN_CHAT = ("model", "stream", "temperature", "top_p", "safety_check")
# The fields that have no effect, each with the values that ask for nothing.
_IGNORED: JSON = {
    "top_k": (),
    "service_tier": ("auto", "standard_only"),
    "speed": ("standard",),
    "inference_geo": ("global",),
    "container": (),
    "mcp_servers": ([],),
    "context_management": ({},),
    "thread": (),
    "safeguards": (),
    "thinking.budget_tokens": (),
    "thinking.display": ("summarized", "updates"),
    "output_config.task_budget": (),
}
# `cache_control` is not reported as ignored, since DeepSeek caches every prompt anyway.
_KNOWN = frozenset(
    {*MessagesRequest.__struct_fields__, *_SAME_IN_CHAT, *_IGNORED, "cache_control"},
)


def to_chat(request: JSON) -> Steps[TranslatedRequest]:
    """Translate a request that has the shape of a `MessagesRequest`."""
    request = without_nulls(request)
    _refuse_server_state(request)
    changes = list(_ignored_fields(request))
    toolbox = Toolbox(request, changes)
    messages = yield from History(toolbox, changes).translate(request)
    if not messages:
        raise bad_request("`messages` holds nothing for the model to answer.", "messages")
    body = {
        **{field: request.get(field) for field in _SAME_IN_CHAT},
        "messages": messages,
        **toolbox.request_fields(),
        **_thinking_fields(request, changes),
        "max_tokens": _token_cap(request, changes),
        "stop": request.get("stop_sequences") or None,
        "response_format": _response_format(request),
        "user": request.get("metadata", {}).get("user_id"),
        # A message has no id to be resumed by.
        "store": False,
    }
    return TranslatedRequest(without_nulls(body), tuple(dict.fromkeys(changes)))


def _refuse_server_state(request: JSON) -> None:
    """Refuse the features that need Anthropic's servers, worded as its own unknown-field error."""
    if request.get("thread", {}).get("type") == "continue":
        message = "The gateway keeps no threads. Send the whole history."
        raise unsupported(f"thread: Extra inputs are not permitted. {message}", "thread")
    if "compaction" in request:
        message = "Ask for the summary in a message."
        raise unsupported(f"compaction: Extra inputs are not permitted. {message}", "compaction")


def _ignored_fields(request: JSON) -> Iterator[str]:
    """Yield the names of the changes for the fields that have no effect here."""
    for path, usual_values in _IGNORED.items():
        field, _, inner = path.partition(".")
        value = request.get(field, {}).get(inner) if inner else request.get(field)
        if value is not None and value not in usual_values:
            yield f"ignored-{path}"
    if request.get("stop_sequences"):
        yield "stop-as-end-turn"
    other_output_config = without(
        request.get("output_config", {}), "effort", "format", "task_budget"
    )
    if other_output_config or not _KNOWN.issuperset(request):
        # Not by their names, which are a client's text and would label a metric.
        yield "fields-left-out"


def _thinking_fields(request: JSON, changes: list[str]) -> JSON:
    effort = request.get("output_config", {}).get("effort")
    # DeepSeek thinks unless it is told not to, and Anthropic's clients expect the opposite.
    if request.get("thinking", {}).get("type", "disabled") != "disabled":
        return {"thinking": {"type": "enabled"}, "reasoning_effort": effort}
    if effort:
        changes.append("ignored-output_config.effort")
    return {"thinking": {"type": "disabled"}}


def _token_cap(request: JSON, changes: list[str]) -> float | None:
    if request.get("max_tokens") == 0:
        changes.append("cache-warming")
        return 1
    return request.get("max_tokens")


def _response_format(request: JSON) -> JSON | None:
    wanted = request.get("output_config", {}).get("format") or request.get("output_format")
    if not wanted:
        return None
    return {"type": "json_schema", "json_schema": {"name": "output", "schema": wanted["schema"]}}
