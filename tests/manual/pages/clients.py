"""Each of the three Python clients that run gets the same answer."""


def setup(upstream):
    upstream.script(*["Hello! How can I help?"] * 3)


def check(upstream):
    assert len(upstream.requests) == 3
