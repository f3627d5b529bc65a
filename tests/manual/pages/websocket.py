import json


def setup(upstream):
    upstream.script("A fine name.", "Your cat is called Pickle.")


def check(upstream):
    """The socket has kept the first turn, which was not stored."""
    assert "A fine name." in json.dumps(upstream.requests[-1].body)
