def setup(upstream):
    upstream.script("In two days.")


def check(upstream):
    instructions, question, context = map(str, upstream.requests[0].body["input"])
    assert "You work for a bicycle shop." in instructions
    assert "I paid with [card]." in question
    assert "<context>" in context and "Repairs take two days." in context
