"""A client asks about a PDF. The upstream is the stand-in, which shows the model a file's text."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tests.clients.catalogue import Client
from tests.clients.checks import expect
from tests.clients.processes import gateway, run_driver
from tests.support.standin import running_standin

# What `drivers/forecast.pdf` says.
LINE = "Snow until Friday"
ANSWERS = ["It snows.", "Until Friday.", "Still until Friday."]


def play(client: Client) -> None:
    """The client uploads the PDF, asks about it and deletes it. Then it sends it inline, twice."""
    with (
        TemporaryDirectory() as folder,
        running_standin(Path(folder)) as account,
        gateway(account.url, settings={"DEEPSEEK_ASGI_ALLOW_FILES": "true"}) as base_url,
    ):
        account.http.post("/_script", json=[{"text": text} for text in ANSWERS])
        result = run_driver([*client.command, client.api, "document"], base_url)
        prompts = [each.get("prompt", "") for each in account.seen()]
        files = account.files()
    expected = {"answers": ANSWERS, "listed": [["forecast.pdf"], []]}
    expect("The client's result", result, expected)
    expect("Which prompts have the PDF's text", [LINE in each for each in prompts], [True] * 3)
    purposes = [file["purpose"] for file in files]
    expect("The purposes of the files that are left", purposes, ["rich_layout_recognition"])
