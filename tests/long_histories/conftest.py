import pytest

from tests.support.judge import rendered_prompt
from tests.support.responses import checked
from tests.support.samples import assistant, user

HISTORY = [
    {"role": "system", "content": "Count parts."},
    user("How many bolts?"),
    assistant("Seven bolts. " * 400),
]
TRIGGER = {"type": "compaction_trigger"}
OVER_1000 = [{"type": "compaction", "compact_threshold": 1000}]


def prompt(upstream, position=-1):
    """What the model saw in one of the upstream's requests."""
    request = upstream.requests[position]
    return rendered_prompt(request.path, request.body)


def item_in(output):
    [item] = [each for each in output if each["type"] == "compaction"]
    return item


class Form:
    """One of the ways to ask for a compaction."""

    def __init__(self, name):
        self.name = name

    def ask(self, gateway, history=HISTORY, **body):
        body["stream"] = self.name.endswith("streamed")
        if self.name == "route":
            return gateway.post("/responses/compact", input=history, **body)
        if self.name.startswith("trigger"):
            return gateway.respond([*history, TRIGGER], **body)
        return gateway.respond([*history, user("And nuts?")], context_management=OVER_1000, **body)

    def output(self, gateway, history=HISTORY, **body):
        reply = self.ask(gateway, history, **body)
        return (reply.json() if self.name == "route" else checked(reply))["output"]

    @property
    def answers_too(self):
        return self.name.startswith("threshold")


@pytest.fixture(params=["route", "trigger", "trigger-streamed", "threshold", "threshold-streamed"])
def form(request):
    return Form(request.param)
