"""The probe of web search, which shows whether DeepSeek's is as its docs describe it."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from deepseek_asgi.backends.base import UpstreamRequest
from deepseek_asgi.cli.probes.finding import Finding, is_refusal
from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.pipeline import Pipeline
from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.repairs.profiles import DEEPSEEK, FLASH
from deepseek_asgi.repairs.repairer import Repairer

NAME = "search"
TOKEN_CAP = 256

_QUESTION = {"role": "user", "content": "What is Iceland's population now? Cite one source."}


class Citation(Struct):
    """What OpenAI's specification requires of a citation."""

    url: str
    title: str
    start_index: int
    end_index: int


class SearchedText(NamedTuple):
    """What a reply shows of a search."""

    has_searched: bool
    text: str
    citations: list[object]


def _read_chat(reply: JSON) -> SearchedText:
    message = reply["choices"][0]["message"]
    citations = [each["url_citation"] for each in message.get("annotations") or ()]
    return SearchedText(bool(message.get("server_tool_calls")), message["content"] or "", citations)


def _read_response(reply: JSON) -> SearchedText:
    output = reply["output"]
    has_searched = any(item["type"] == "web_search_call" for item in output)
    parts = [part for item in output if item["type"] == "message" for part in item["content"]]
    last = parts[-1] if parts else {}
    return SearchedText(has_searched, last.get("text") or "", last.get("annotations") or [])


async def probe(pipeline: Pipeline) -> Finding:
    """Ask Flash for one search on each route. With thinking on, it might make twenty."""
    chat = {"messages": [_QUESTION], "web_search_options": {}, "thinking": {"type": "disabled"}}
    finding = await _probe_route(pipeline, CHAT, chat, _read_chat)
    if finding.result != "holds":
        return finding
    tools = [{"type": "web_search"}]
    responses = {"input": [_QUESTION], "tools": tools, "reasoning": {"effort": "none"}}
    return await _probe_route(pipeline, RESPONSES, responses, _read_response)


async def _probe_route(
    pipeline: Pipeline, format: Format, fields: JSON, read: Callable[[JSON], SearchedText]
) -> Finding:
    request = {"model": FLASH, format.token_cap_field: TOKEN_CAP, "tool_choice": "required"}
    repairer = Repairer(Policy(allow_server_tools=True))
    draft = finish(repairer.read(format, encode(request | fields)))
    repaired = finish(repairer.repair(draft, DEEPSEEK))
    try:
        reply = await pipeline.fetch(UpstreamRequest(format.path, repaired.body))
    except GatewayError as error:
        detail = f"{format.name}: {error.message[:200]}"
        return Finding(NAME, "broken" if is_refusal(error) else "unknown", detail)
    try:
        answer = read(reply)
        citations = msgspec.convert(answer.citations, list[Citation])
    except (LookupError, TypeError, AttributeError, msgspec.ValidationError):
        return Finding(NAME, "broken", f"{format.name}: the reply is not in OpenAI's shape")
    if not answer.has_searched:
        return Finding(NAME, "unknown", f"{format.name}: the model answered without a search")
    if not citations:
        return Finding(NAME, "unknown", f"{format.name}: the model searched, and cited nothing")
    if not all(0 <= each.start_index <= each.end_index <= len(answer.text) for each in citations):
        return Finding(NAME, "broken", f"{format.name}: a citation lies outside the text")
    return Finding(NAME, "holds", "it searches, and cites in OpenAI's shape")
