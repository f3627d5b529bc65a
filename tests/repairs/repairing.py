import json

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import encode
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.repairs.profiles import DEEPSEEK
from deepseek_asgi.repairs.repairer import Repairer
from tests.support.judge import refusal
from tests.support.samples import user

REPAIRS = Repairer(Policy())


def path_of(draft):
    return "/beta" * draft.beta + draft.format.path


def read(wire_format, body):
    return finish(REPAIRS.read(wire_format, body))


def repair(request, wire_format=None, repairs=REPAIRS, remembered=None):
    wire_format = wire_format or (RESPONSES if "input" in request else CHAT)
    draft = finish(repairs.read(wire_format, json.dumps(request).encode()))
    before = encode(draft.body)
    named = repairs.resolve_model(draft, DEEPSEEK).replace(remembered=remembered or {})
    repaired = finish(repairs.repair(named, DEEPSEEK))
    assert encode(draft.body) == before, "a rule changed the client's request in place"
    return repaired


def accepted(remembered=None, **request):
    """The repaired request, which DeepSeek must take."""
    history = {} if "input" in request else {"messages": [user()]}
    draft = repair({"model": "deepseek-flash", **history, **request}, remembered=remembered)
    assert refusal(path_of(draft), draft.body) is None
    return draft
