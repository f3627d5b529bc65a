import warnings


def setup(page, upstream):
    upstream.script("Reykjavik.", "a + b")
    page.replace("http://127.0.0.1:8081", upstream.url)
    # The SDK's, for text completions. pytest restores the filters after each test.
    warnings.filterwarnings("ignore", "deprecated$", DeprecationWarning)


def check(page, upstream):
    assert upstream.requests[-1].body["suffix"] == "\n"

    page.names["client"].responses.create(model="deepseek-flash", input="Hello")
    assert upstream.requests[-1].path.endswith("/chat/completions")
