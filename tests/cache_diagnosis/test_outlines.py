"""Properties of outlines, with DeepSeek's own renderer as the oracle."""

import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from deepseek_asgi import GatewayError
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.pipeline.cache_diagnosis.difference import first_difference
from deepseek_asgi.pipeline.cache_diagnosis.outline import outline_of
from deepseek_asgi.repairs.profiles import DEEPSEEK, GENERIC
from tests.cache_diagnosis.changes import FLASH, PRO
from tests.repairs import strategies
from tests.repairs.repairing import REPAIRS, path_of, read, repair
from tests.support.effort import more_examples
from tests.support.judge import refusal, rendered_prompt
from tests.support.junk import JUNK, places_in
from tests.support.samples import user

MISSING = object()
requests = strategies.chat_requests | strategies.responses_requests


def outline(draft):
    return finish(outline_of(draft.dialect, draft.body))


def prompt(draft):
    text = rendered_prompt(path_of(draft), draft.body)
    return text[: text.rindex("<｜Assistant｜>")]


@more_examples(3)
@given(requests, st.sampled_from([FLASH, PRO]), st.data())
def test_outlines_differ_if_and_only_if_the_prompts_do(request, model, data):
    field = "messages" if "messages" in request else "input"
    earlier = {**request, "model": model, field: [user("First."), *request[field], user("Last.")]}
    is_chat = field == "messages"
    other = data.draw(strategies.chat_requests if is_chat else strategies.responses_requests)
    changed = data.draw(st.sampled_from(sorted(other.keys() - {"model", "user", "tool_choice"})))
    later = {**earlier, changed: other[changed]}
    if changed == field:
        at = data.draw(st.integers(1, len(earlier[field])))
        role = data.draw(st.sampled_from(["system", "developer", "user", "assistant"]))
        added = {"role": role, "content": "Added."}
        later[field] = [*earlier[field][:at], added, *earlier[field][at:], user("End.")]
    try:
        old, new = repair(earlier), repair(later)
    except GatewayError:
        assume(False)
    assume(refusal(path_of(new), new.body) is None)
    is_kept = prompt(new).startswith(prompt(old)) or prompt(old).startswith(prompt(new))
    assert (first_difference(outline(old), outline(new)) is None) == is_kept


@pytest.mark.parametrize("profile", [DEEPSEEK, GENERIC], ids=lambda profile: profile.name)
@given(request=requests, data=st.data())
def test_any_request_that_is_sent_has_an_outline(profile, request, data):
    """Whatever reaches an upstream, even one whose requests get few repairs."""
    request = json.loads(json.dumps(request))
    wire_format = RESPONSES if "input" in request else CHAT
    holder, key = data.draw(st.sampled_from(list(places_in(request))))
    for junk in [*JUNK, MISSING]:
        holder[key] = junk
        if junk is MISSING:
            del holder[key]
        try:
            draft = finish(REPAIRS.repair(read(wire_format, json.dumps(request).encode()), profile))
        except GatewayError:
            continue
        sections = outline(draft)
        assert all(isinstance(section.text, str) for section in sections)
        assert first_difference(sections, sections) is None
