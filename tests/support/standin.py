"""The stand-in: a DeepSeek that is built on DeepSeek's own validator and chunk writer."""

import sys
from contextlib import contextmanager

import httpx2

from tests.support.servers import TIMEOUT, Process, free_port, is_listening
from tests.support.shared import shared


class Account:
    """What the stand-in holds and has seen."""

    def __init__(self, url, http):
        self.url = url
        self.http = http

    def files(self):
        return self.http.get("/files").json()["data"]

    def seen(self):
        return self.http.get("/_seen").json()

    def prompts(self):
        return [entry["prompt"] for entry in self.seen()]

    def empty(self):
        """Delete the files."""
        for file in self.files():
            self.http.delete(f"/files/{file['id']}")

    def reset(self):
        """Forget the files, the script, the requests and with them the cache."""
        self.empty()
        self.http.post("/_script", json=[])


@contextmanager
def running_standin(folder):
    """Start a stand-in with its log in `folder`, and give its `Account`."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, shared("tools/deepseek_standin.py"), port]
    with (
        Process(command, folder / "standin.log") as process,
        httpx2.Client(base_url=url, timeout=TIMEOUT, trust_env=False) as http,
    ):
        process.wait_for(lambda: is_listening(port))
        yield Account(url, http)
