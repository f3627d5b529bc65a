import anyio
import pytest

from deepseek_asgi import DeepSeekClient
from deepseek_asgi.cli.probes.search import probe
from deepseek_asgi.pipeline import Pipeline
from deepseek_asgi.pipeline.failover import Failover
from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.repairs.repairer import Repairer
from deepseek_asgi.testing import Reply
from tests.search.searching import STEPS, Search, declares_search
from tests.support.samples import completion, exactly


def finding():
    async def run():
        pipeline = Pipeline(Failover([DeepSeekClient(max_retries=0)]), Repairer(Policy()))
        try:
            return await probe(pipeline)
        finally:
            await pipeline.aclose()

    return anyio.run(run)


def citing(**citation):
    annotations = [{"type": "url_citation", "url_citation": {"url": "a", "title": "a", **citation}}]
    return exactly(completion(content="Few.", server_tool_calls=STEPS, annotations=annotations))


def test_it_holds_after_one_search_on_each_route(upstream):
    assert finding().result == "holds"
    assert [each.path.rpartition("/")[2] for each in upstream.requests] == [
        "completions",
        "responses",
    ]
    assert all(declares_search(each.body) for each in upstream.requests)


@pytest.mark.parametrize(
    ("reply", "result", "detail"),
    [
        (Reply("No such tool.", status=400), "broken", "No such tool."),
        (Reply("Busy.", status=503), "unknown", "Busy."),
        (Reply("Few."), "unknown", "without a search"),
        (exactly(completion(content="Few.", server_tool_calls=STEPS)), "unknown", "cited nothing"),
        (citing(start_index=0), "broken", "shape"),
        (citing(start_index=0, end_index=5), "broken", "outside the text"),
    ],
)
def test_anything_else_is_told_apart(upstream, reply, result, detail):
    upstream.script(reply)
    found = finding()
    assert (found.name, found.result, detail in found.detail) == ("search", result, True)


def test_a_fault_of_the_second_route_is_named(upstream):
    upstream.answer = lambda request: Search(fails="input" in request.body)(request)
    assert finding().detail.startswith("responses: ")
