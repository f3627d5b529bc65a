import json

SUMMARY = "The user wanted a name for a cat, and was offered Pickle."


def setup(upstream):
    upstream.script(SUMMARY, "I suggested Pickle.")


def check(upstream):
    """The summary has taken the place of the earlier answer."""
    body = json.dumps(upstream.requests[-1].body)
    assert SUMMARY in body
    assert "How about Pickle?" not in body
