"""The simulator's Files API, as a user's test would call it."""

from contextlib import closing

import openai
import pytest

from deepseek_asgi.testing import files
from tests.support.servers import Client


@pytest.fixture
def client(upstream):
    with closing(Client(upstream.url)) as client:
        yield client


def upload(client):
    return client.openai.files.create(file=("a.txt", b"Nuts"), purpose="user_data")


def test_a_file_is_listed_and_described_until_it_is_deleted(client):
    file = upload(client)
    assert client.openai.files.list().data == [file]
    assert client.openai.files.retrieve(file.id) == file
    client.openai.files.delete(file.id)
    with pytest.raises(openai.NotFoundError):
        client.openai.files.retrieve(file.id)


def test_an_upload_needs_a_file(client):
    assert client.http.post("/files", data={"purpose": "user_data"}).status_code == 400


def test_a_full_account_takes_no_more(client, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILES", 1)
    upload(client)
    with pytest.raises(openai.BadRequestError, match="too many files"):
        upload(client)
