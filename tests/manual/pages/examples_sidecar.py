"""One replica with the example's own settings and a real Redis stands in for the containers."""

import shlex

from tests.manual.markdown import Block
from tests.support.shared import ROOT

KEYS = "web:s3cret,batch:0ther"
CONFIG = shlex.quote(str(ROOT / "examples/sidecar/sidecar.toml"))
STORE = "redis://redis:6379/0"


def setup(page, redis):
    page.replace("http://127.0.0.1:8080", page.origin)
    page.replace(STORE, redis.url)
    command = f"DEEPSEEK_ASGI_KEYS={KEYS} deepseek-asgi serve --config {CONFIG} --store {STORE}"
    page.follow([Block(page="the set-up", line=1, language="sh", code=command, lead="")])
