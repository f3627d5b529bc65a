import pytest

from tests.search.searching import Search, judge


@pytest.fixture
def upstream(upstream):
    """The simulator, with a web search."""
    upstream.judge, upstream.answer = judge, Search()
    return upstream


@pytest.fixture
def gateway(serve):
    return serve(allow_server_tools=True)
