"""A client asks about a PDF. The upstream is the stand-in, which shows the model a file's text."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2

from tests.clients.catalogue import Client
from tests.clients.checks import expect
from tests.clients.processes import gateway, run_driver
from tests.support.servers import Process, free_port, is_listening
from tests.support.shared import shared

# What `drivers/forecast.pdf` says.
LINE = "Snow until Friday"
ANSWERS = ["It snows.", "Until Friday.", "Still until Friday."]


def play(client: Client) -> None:
    """The client uploads the PDF, asks about it and deletes it. Then it sends it inline, twice."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, shared("tools/deepseek_standin.py"), port]
    with (
        TemporaryDirectory() as folder,
        Process(command, Path(folder) / "log") as standin,
        httpx2.Client(base_url=url, trust_env=False) as upstream,
        gateway(url, settings={"DEEPSEEK_ASGI_ALLOW_FILES": "true"}) as base_url,
    ):
        standin.wait_for(lambda: is_listening(port))
        upstream.post("/_script", json=[{"text": text} for text in ANSWERS])
        result = run_driver([*client.command, client.api, "document"], base_url)
        prompts = [each.get("prompt", "") for each in upstream.get("/_seen").json()]
        files = upstream.get("/files").json()["data"]
    expected = {"answers": ANSWERS, "listed": [["forecast.pdf"], []]}
    expect("The client's result", result, expected)
    expect("Which prompts have the PDF's text", [LINE in each for each in prompts], [True] * 3)
    purposes = [file["purpose"] for file in files]
    expect("The purposes of the files that are left", purposes, ["rich_layout_recognition"])
