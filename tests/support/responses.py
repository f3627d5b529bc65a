"""Holds a reply from `/responses` to OpenAI's specification."""

import re

from openai.types.responses import ResponseCompactionCompactingEvent

from tests.support.servers import events_of
from tests.support.shared import assert_valid


def checked(reply):
    """The response in a reply, once it and all its events have passed the specification."""
    assert reply.status_code == 200, reply.text
    if "event-stream" not in reply.headers["content-type"]:
        assert_valid("Response", reply.json())
        return reply.json()
    events = events_of(reply)
    for event in events:
        if event["type"] == "response.compaction.compacting":
            # It is newer than our copy of the specification.
            ResponseCompactionCompactingEvent.model_validate(event)
        else:
            assert_valid("ResponseStreamEvent", event)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert re.findall("^event: (.*)$", reply.text, re.M) == [event["type"] for event in events]
    response = events[-1]["response"]
    done = [
        (e["output_index"], e["item"]) for e in events if e["type"] == "response.output_item.done"
    ]
    assert done == list(enumerate(response["output"]))
    assert {event["response"]["id"] for event in events if "response" in event} == {response["id"]}
    return response


def summary(response):
    """Each output item's type, with its arguments or text."""
    return [
        (item["type"], item.get("arguments") or item.get("input") or item["content"][0]["text"])
        for item in response["output"]
    ]
