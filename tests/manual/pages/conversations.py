import json


def setup(upstream):
    upstream.script(*["A fine name.", "Your cat is called Pickle."] * 3)


def check(upstream):
    """In each of the three ways, the model gets the first turn with the second."""
    second_turns = [json.dumps(request.body) for request in upstream.requests][1::2]
    assert len(second_turns) == 3
    for body in second_turns:
        assert "My cat is called Pickle." in body
        assert "A fine name." in body
