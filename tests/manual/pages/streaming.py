from deepseek_asgi.testing import Reply


def setup(upstream):
    upstream.script(Reply("Seven bolts are left.", reasoning="", fault="cut", after=4))
