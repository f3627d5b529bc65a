import subprocess
import sys

import pytest

from deepseek_asgi import GatewayError
from deepseek_asgi.repairs.amendments import AMENDMENTS
from deepseek_asgi.repairs.answers.table import ANSWER_RULES
from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.repairs.notes import NOTES, REPAIRS
from deepseek_asgi.repairs.repairer import Repairer
from deepseek_asgi.repairs.table import TABLE
from tests.repairs import compatibility_page
from tests.repairs.repairing import path_of, repair
from tests.support.judge import refusal
from tests.support.samples import user
from tests.support.servers import changes_of
from tests.support.shared import shared

each_example = pytest.mark.parametrize(
    "rule", [rule for rule in TABLE if rule.example], ids=lambda rule: rule.name
)


@each_example
def test_each_example_shows_its_difference_and_is_repaired(rule):
    request, wire_format = rule.example_request("deepseek-flash"), rule.formats[0]
    repaired = repair(request, wire_format)
    refused = refusal(wire_format.path, request)
    assert rule.refusal in refused if rule.refusal else refused is None
    assert rule.name in repaired.changes
    assert refusal(path_of(repaired), repaired.body) is None


@each_example
def test_each_rule_can_be_switched_off(rule):
    repairs = Repairer(Policy(disabled=frozenset({rule.name})))
    request = rule.example_request("deepseek-flash")
    if rule.name == "lone-surrogate":
        with pytest.raises(GatewayError, match="JSON"):
            repair(request, rule.formats[0], repairs)
    else:
        assert rule.name not in repair(request, rule.formats[0], repairs).changes


def test_changes_are_named_in_the_header_unless_switched_off(serve, stream):
    request = {
        "messages": [{"role": "developer", "content": "a"}, user()],
        "top_p": 0,
        "stream": stream,
    }
    assert changes_of(serve().chat(**request)) == ["top-p-zero", "developer-role", "ignored-top_p"]
    refused = serve(disabled_repairs=["developer-role"]).chat(**request)
    assert refused.status_code == 400
    assert "developer-role" not in changes_of(refused)


def test_the_generic_profile_leaves_requests_alone(serve, upstream):
    upstream.judge = lambda request: None
    request = {
        "model": "deepseek-chat",
        "messages": [{"role": "developer", "content": "a"}],
        "top_p": 0,
    }
    assert changes_of(serve(profile="generic").chat(**request)) == []
    assert (upstream.requests[0].path, upstream.requests[0].body) == (
        "/v1/chat/completions",
        request,
    )


def test_the_docs_are_up_to_date():
    assert compatibility_page.PAGE.read_text() == compatibility_page.page()
    assert len(REPAIRS | NOTES) == sum(map(len, (TABLE, AMENDMENTS, ANSWER_RULES, NOTES)))


def test_every_real_request_is_served_faithfully(standin, command):
    gateway = command("--store", "memory", DEEPSEEK_BASE_URL=standin)
    files = sorted(shared("requests").glob("*.jsonl"))
    arguments = [shared("tools/check_requests.py"), gateway.origin, standin, *files, "--show", "3"]
    done = subprocess.run([sys.executable, "-B", *arguments], capture_output=True, text=True)
    assert done.stdout.strip() == (
        "served faithfully: 337/337 (/v1/chat/completions 141/141, /v1/responses 196/196)"
    )
