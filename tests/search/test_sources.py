"""Sources of a search that are not pages."""

from tests.messages.asking import post
from tests.search import searching


def test_a_source_with_no_url_is_no_result_in_messages(gateway, monkeypatch):
    sources = [{"type": "api", "title": "Weather"}, searching.SOURCE]
    monkeypatch.setitem(searching.CHAT_CALLS[0], "sources", sources)
    reply = post(gateway, tools=[{"type": "web_search_20250305", "name": "web_search"}])
    [results] = [each for each in reply.json()["content"] if "tool_use_id" in each]
    assert [page["url"] for page in results["content"]] == [searching.URL]
