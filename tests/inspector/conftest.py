import re

import pytest

from deepseek_asgi import allow_anyone, create_app
from deepseek_asgi.cli.inspector import Inspector
from deepseek_asgi.settings import CommandSettings
from tests.support.browser import chromium
from tests.support.servers import eventually

KEYS = "web:s3cret"
# The page polls once a second while nothing runs, for which each test would wait several times.
QUICK_POLLS = """{
    const wait = setTimeout;
    window.setTimeout = (call, delay) => wait(call, delay === 1000 ? 100 : delay);
}"""


class Reader:
    """Fetches what the page would."""

    def __init__(self, gateway, link):
        self.gateway, self.link = gateway, link

    def get(self, resource, **query):
        response = self.gateway.http.get(self.link + resource, params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def latest(self, **query):
        """The newest request, once it has ended."""
        eventually(lambda: [row for row in self.get("requests")[:1] if row["outcome"] != "running"])
        return self.get(self.get("requests")[0]["request_id"], **query)

    def edits(self, section="messages", **query):
        """The newest request's rows that are not plain, as text: places, state and causes."""
        return [
            " ".join(
                [
                    f"{'+'.join(row['before'])}>{'+'.join(row['after'])}",
                    "moved" if row["is_moved"] else row["state"],
                    *row["causes"],
                ]
            )
            for row in self.latest(**query)["sections"][section]["rows"]
            if row["causes"] and row["state"] != "translated"
        ]


@pytest.fixture
def inspect(host):
    """Serve a gateway with these keywords, and the inspector around it, in this process."""

    def start(**keywords):
        app = create_app(**{"auth": allow_anyone, "max_retries": 0} | keywords)._gateway_app
        inspector = Inspector(app, app, CommandSettings())
        gateway = host(inspector)
        gateway.inspector = Reader(gateway, gateway.origin + inspector.path)
        return gateway

    return start


@pytest.fixture
def gateway(inspect):
    return inspect()


@pytest.fixture
def served(command):
    """The command itself, with a caller's key."""
    gateway = command(
        "--inspect", "--allow-origin", "http://localhost:1", key="s3cret", DEEPSEEK_ASGI_KEYS=KEYS
    )
    gateway.inspector = Reader(gateway, re.search(r"Inspector +(\S+)", gateway.process.output)[1])
    return gateway


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, stack):
    """Open a gateway's inspector. The test fails if the page has an error."""
    problems = []

    def note(message):
        # The composer's own request may be refused on purpose.
        if message.type in ("error", "warning") and not message.location["url"].endswith("/chat"):
            problems.append(message.text)

    def visit(gateway, **options):
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        page = stack.enter_context(context).new_page()
        page.add_init_script(QUICK_POLLS)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", note)
        page.goto(gateway.inspector.link)
        return page

    yield visit
    assert problems == []
