"""Gateways with `allow_files` in front of the stand-in, and documents to send them."""

import asyncio
import base64
import io
import threading
import zipfile
from contextlib import aclosing, closing

import pytest

from deepseek_asgi import DeepSeekClient, Gateway, MemoryStore, api_keys
from deepseek_asgi.cli.probes.files import one_page_pdf
from tests.support.servers import Client

KEYS = {"ann": "key-of-ann-0123456789", "bob": "key-of-bob-0123456789"}
SECRET = "The code word is heron."
PDF = one_page_pdf(SECRET)

on_each_store = pytest.mark.parametrize(
    "store", ["memory", "sqlite", "redis", "postgres"], indirect=True
)


def zipped(*names):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name in names:
            # A bare name would get the time of day, and workers would collect different test ids.
            writer.writestr(zipfile.ZipInfo(name), "<xml/>")
    return archive.getvalue()


def encoded(content, media_type="application/pdf"):
    text = base64.b64encode(content).decode()
    return f"data:{media_type};base64,{text}" if media_type else text


def inline(content=PDF, media_type="application/pdf", filename="report.pdf"):
    return {"type": "input_file", "file_data": encoded(content, media_type), "filename": filename}


def by_id(file_id):
    return {"type": "input_file", "file_id": file_id}


def for_chat(part):
    return {"type": "file", "file": {key: part[key] for key in part if key != "type"}}


def upload(client, content=PDF, name="report.pdf", purpose="user_data", **more):
    return client.openai.files.create(file=(name, content), purpose=purpose, **more)


def post_file(client, content=PDF, **fields):
    fields = {"purpose": "user_data"} | fields
    return client.http.post("/v1/files", data=fields, files={"file": ("report.pdf", content)})


def error_of(reply):
    error = reply.json()["error"]
    return reply.status_code, error["code"], error["param"]


class Valve(DeepSeekClient):
    """A backend that notes the calls about files, and can fail them or hold an upload's reply."""

    def __init__(self, url):
        super().__init__("sk-of-the-gateway", url, max_retries=0)
        self.uploads = []
        self.keys = []
        self.failure = None
        self.is_open = threading.Event()
        self.is_open.set()

    def send(self, request):
        response = super().send(request)
        if request.path.startswith("/files"):
            response.batches = self._pass(request, response.batches)
        return response

    async def _pass(self, request, batches):
        self.keys.append(request.api_key)
        if request.upload:
            self.uploads.append(request.body)
        if self.failure:
            raise self.failure()
        [batch] = [each async for each in batches]
        while request.upload and not self.is_open.is_set():
            await asyncio.sleep(0.01)
        yield batch


@pytest.fixture
def valve(account):
    valve = Valve(account.url)
    yield valve
    valve.is_open.set()


@pytest.fixture
def store(request, store_url):
    kind = getattr(request, "param", "memory")
    return MemoryStore() if kind == "memory" else store_url(kind)


@pytest.fixture
def replica(store, serve, valve, stack):
    """Start a gateway on the store. Its client is ann's, and has bob's as `bob`."""

    def start(**keywords):
        defaults = {"auth": api_keys(KEYS), "store": store, "backend": valve, "allow_files": True}
        ann = serve(KEYS["ann"], **defaults | keywords)
        ann.bob = stack.enter_context(closing(Client(ann.origin, KEYS["bob"])))
        return ann

    return start


@pytest.fixture
def ann(replica):
    return replica()


@pytest.fixture
def as_owner(store, valve):
    """Call `export` or `erase` on a gateway of its own, as another replica would."""

    def call(method, caller="ann", **keywords):
        async def in_a_gateway():
            async with aclosing(Gateway(store=store, backend=valve, **keywords)) as gateway:
                return await getattr(gateway, method)(caller)

        return asyncio.run(in_a_gateway())

    return call
