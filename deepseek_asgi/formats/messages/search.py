"""Translates DeepSeek's web searches and citations into Anthropic's.

The shapes of DeepSeek's fields come from its docs. No recorded reply confirms them.
"""

from collections.abc import Iterator

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.shapes import Shape, check_answer


class _Action(Shape):
    type: str
    queries: list[str] | None = None


class _Source(Shape):
    url: str | None = None
    title: str | None = None
    snippet: str | None = None


class _SearchCall(Shape):
    id: str
    action: _Action | None = None
    sources: list[_Source] | None = None


class _Step(Shape):
    reasoning_content: str | None = None
    calls: list[_SearchCall] | None = None


class _Citation(Shape):
    url: str
    title: str | None = None


class _Annotation(Shape):
    url_citation: _Citation | None = None


class _SearchFields(Shape):
    server_tool_calls: list[_Step] | None = None
    annotations: list[_Annotation] | None = None


def steps_in(message: JSON) -> list[JSON]:
    """Return the steps of the search in a whole message or a last delta."""
    check_answer(message, _SearchFields)
    return message.get("server_tool_calls") or []


def completed_call(choice: JSON) -> JSON | None:
    """Return the call that a stream's event says has ended, if the event has its results."""
    match choice.get("server_tool_event"):
        case {"type": "call_completed", "call": {"action": {}, "sources": [*_]} as call}:
            check_answer(call, _SearchCall)
            return dict(call)
    return None


class Searches:
    """One answer's searches. A stream tells of each twice: as it ends, and with the last delta."""

    def __init__(self) -> None:
        self._call_ids: set[str] = set()
        self._snippets: dict[str, str] = {}

    def blocks(self, call: JSON) -> list[JSON]:
        """Return the two blocks of a new search. Anthropic's tool has none for opening a page."""
        action = call.get("action") or {}
        if action.get("type") != "search" or call["id"] in self._call_ids:
            return []
        self._call_ids.add(call["id"])
        query = {"query": "; ".join(action.get("queries") or ())}
        results: JSON | list[JSON] = list(self._results(call))
        if call.get("status") == "failed":
            results = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
        return [
            {"type": "server_tool_use", "id": call["id"], "name": "web_search", "input": query},
            {"type": "web_search_tool_result", "tool_use_id": call["id"], "content": results},
        ]

    def _results(self, call: JSON) -> Iterator[JSON]:
        for source in call.get("sources") or ():
            url = source.get("url")
            if url:
                self._snippets[url] = source.get("snippet") or ""
                yield {
                    "type": "web_search_result",
                    "url": url,
                    "title": source.get("title") or url,
                    "encrypted_content": "",
                    "page_age": None,
                }

    def citations(self, message: JSON) -> list[JSON]:
        """Return one citation for each page that a message cites. `steps_in` has checked it."""
        cited = [each.get("url_citation") for each in message.get("annotations") or ()]
        titles = {each["url"]: each.get("title") for each in cited if each}
        return [
            {
                "type": "web_search_result_location",
                "url": url,
                "title": title,
                "cited_text": self._snippets.get(url, ""),
                "encrypted_index": "",
            }
            for url, title in titles.items()
        ]
