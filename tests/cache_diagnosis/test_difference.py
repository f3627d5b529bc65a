"""The first difference between outlines that go on in different ways, and a fault in it."""

import pytest

from deepseek_asgi.pipeline.cache_diagnosis import stored
from deepseek_asgi.pipeline.cache_diagnosis.difference import first_difference
from deepseek_asgi.pipeline.cache_diagnosis.outline import Section

QUESTION = Section("message", "user: Bolts?", 0)
ANSWER = Section("message", "assistant: Seven.", 1)
FORMAT = Section("format", "Answer in JSON.")


def test_a_last_message_that_only_grows_is_no_difference():
    longer = QUESTION._replace(text="user: Bolts? And nuts?")
    assert first_difference([QUESTION], [longer]) is None


@pytest.mark.parametrize(
    ("earlier", "later", "texts"),
    [(FORMAT, ANSWER, (FORMAT.text, "")), (ANSWER, FORMAT, ("", FORMAT.text))],
)
def test_a_format_instruction_in_one_prompt_alone_is_the_difference(earlier, later, texts):
    found = first_difference([QUESTION, earlier], [QUESTION, later])
    assert (found.part, (found.before, found.after)) == ("format", texts)


def test_a_fault_in_a_comparison_does_not_fail_the_answer(gateway, monkeypatch, caplog):
    monkeypatch.setattr(stored, "first_difference", None)
    options = {"comparison_response_id": gateway.respond().json()["id"]}
    response = gateway.respond(prompt_cache_options=options).json()
    assert response["status"] == "completed"
    assert response["prompt_cache_diagnostics"] == {"type": "unavailable"}
    assert "the prompt could not be compared" in caplog.text
