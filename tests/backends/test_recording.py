import json
import os
import shutil
import stat
from pathlib import Path

import pytest

from deepseek_asgi import ConfigurationError, DeepSeekClient
from deepseek_asgi.repairs.profiles import PRO
from deepseek_asgi.testing import Recorder, Replay, Reply, ToolCall
from tests.backends.older_clients import CLIENTS
from tests.support.samples import assistant, calling, result, tool, user
from tests.support.servers import events_of, read_until

# Format version 1, which every later release must open. Never rewrite these files.
VERSION_1 = Path(__file__).parent / "recordings-1"
OLDER_REPAIRS = VERSION_1 / "older-repairs"


def script_tool_loop(upstream):
    upstream.script(Reply(reasoning="Look.", tool_calls=[ToolCall("stock", id="c1")]), "七 bolts.")


def run_tool_loop(gateway, stream):
    asked, _ = gateway.turn(stream, [user()], tools=[tool()])
    call_id = asked.tool_calls[0].id
    history = [user(), calling(call_id, reasoning=None), result(call_id)]
    return gateway.turn(stream, history, tools=[tool()])[0].content


def test_the_command_records_a_tool_loop_and_replays_it_without_key_or_network(
    command, upstream, tmp_path, stream
):
    script_tool_loop(upstream)
    assert run_tool_loop(command("--record", "tapes", "--store", "memory"), stream) == "七 bolts."
    replaying = command("--replay", "tapes", "--store", "memory", DEEPSEEK_API_KEY=None)
    assert [run_tool_loop(replaying, stream) for _ in range(2)] == ["七 bolts."] * 2
    assert len(upstream.requests) == 2
    texts = [file.read_text() for file in (tmp_path / "tapes").iterdir()]
    assert [json.loads(text)["format_version"] for text in texts] == [1, 1]
    assert "七" in "".join(texts)
    assert "sk-simulated" not in "".join(texts)


def test_version_1_opens(serve, stream):
    assert run_tool_loop(serve(backend=Replay(VERSION_1)), stream) == "七 bolts."


def test_version_1_matches_requests_that_newer_repairs_change(serve):
    deepseek = serve(backend=Replay(OLDER_REPAIRS / "deepseek"))
    assert "Hashed." in deepseek.respond(user="ann@example.com").text
    history = [user(), calling("c1", reasoning=None) | {"reasoning": "Look."}, result("c1")]
    assert "Renamed." in deepseek.chat(history).text
    generic = serve(backend=Replay(OLDER_REPAIRS / "generic"))
    assert "Switched." in generic.chat(thinking={"type": "disabled"}).text
    unrepaired = serve(backend=Replay(OLDER_REPAIRS / "generic"), disabled_repairs=["thinking-off"])
    assert "Switched." in unrepaired.chat(thinking={"type": "disabled"}).text


@pytest.mark.parametrize("disabled", [[], ["late-system"]])
@pytest.mark.parametrize("folder", ["deepseek", "renamed"])
def test_version_1_matches_a_late_system_message(serve, folder, disabled):
    gateway = serve(backend=Replay(OLDER_REPAIRS / folder), disabled_repairs=disabled)
    history = [user(), assistant(), {"role": "developer", "content": "Be brief."}, user()]
    assert "Late in chat." in gateway.chat(history, model=PRO).text
    assert "Late in Responses." in gateway.respond(input=history, model=PRO).text


@pytest.mark.parametrize("client", CLIENTS)
def test_version_1_serves_clients_whose_requests_are_now_repaired(serve, client):
    reply = client(serve(backend=Replay(OLDER_REPAIRS / "clients")).post)
    assert (reply.status_code, client.__name__ in reply.text) == (200, True), reply.text


def test_the_second_comparison_still_tells_requests_apart(serve):
    gateway = serve(backend=Replay(OLDER_REPAIRS / "clients"))
    history = [user(), calling("a", reasoning=None), result("a")]
    replies = [
        gateway.chat(history, enable_thinking=True),
        gateway.chat(history, thinking=False),
        gateway.chat([user("Second.")], tools=[tool("b"), tool("c")]),
    ]
    assert [reply.json()["error"]["code"] for reply in replies] == ["not_recorded"] * 3


@pytest.mark.parametrize("nested", [{"type": "string"}, {"type": "string", "format": "date"}])
def test_a_strict_tool_that_was_recorded_with_its_defs_still_matches(
    serve, upstream, tmp_path, nested
):
    schema = {"type": "object", "properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": nested}}
    tools = [tool(parameters=schema, strict=True)]
    newer_repairs = ["strict-definitions", "strict-schema"]
    upstream.script("Recorded.")
    recorder = Recorder(DeepSeekClient(), tmp_path)
    serve(backend=recorder, disabled_repairs=newer_repairs).chat(tools=tools)
    assert upstream.requests[-1].body["tools"] == tools
    replayed = serve(backend=Replay(tmp_path)).sdk_chat(tools=tools)
    assert replayed.choices[0].message.content == "Recorded."


def test_the_file_is_on_disk_before_the_last_event(serve, tmp_path):
    with serve(backend=Recorder(DeepSeekClient(), tmp_path)).open_socket(stream=True) as connection:
        read_until(connection, b'"finish_reason":"stop"')
        [file] = tmp_path.glob("*.json")
    assert json.loads(file.read_text())["answer"][-1]["choices"][0]["finish_reason"] == "stop"


def test_repeats_failures_and_other_routes_replay_as_they_were(serve, upstream, tmp_path):
    def use(gateway):
        return [
            gateway.streamed_text(),
            gateway.streamed_text(),
            events_of(gateway.chat(stream=True))[-1]["error"]["code"],
            gateway.chat().status_code,
            events_of(gateway.respond(stream=True))[-1]["response"]["output"],
            gateway.http.get("/v1/models").json(),
        ]

    upstream.script("First.", "Second.", Reply("a b", fault="cut", after=2), Reply(status=400))
    live = use(serve(backend=Recorder(DeepSeekClient(), tmp_path)))
    assert live[:4] == ["First.", "Second.", "upstream_cut_short", 400]
    assert use(serve(backend=Replay(tmp_path))) == live

    upstream.script(Reply(status=401), "Anew.")
    recording = serve(backend=Recorder(DeepSeekClient(), tmp_path))
    recording.chat(stream=True)
    assert serve(backend=Replay(tmp_path)).streamed_text() == "First."
    recording.streamed_text()
    replaying = serve(backend=Replay(tmp_path))
    assert [replaying.streamed_text() for _ in range(2)] == ["Anew."] * 2


def test_a_miss_names_the_nearest_recording_and_the_difference(serve, upstream, tmp_path):
    recording = serve(backend=Recorder(DeepSeekClient(), tmp_path))
    for text in ("Weather in Oslo?", "Bolts left today?"):
        recording.chat([user(text)])
    [nearest] = [file.name for file in tmp_path.glob("*.json") if "Bolts" in file.read_text()]
    reply = serve(backend=Replay(tmp_path)).chat([user("Bolts left now?")])
    assert (reply.status_code, len(upstream.requests)) == (404, 2)
    assert reply.json()["error"]["message"].endswith(
        f"{nearest}, and differs so: "
        'messages[0].content is "Bolts left now?", but was "Bolts left today?".'
    )


@pytest.mark.parametrize(
    ("content", "said"), [('{"format_version": 2}', "format version 2"), ("{", "a.json")]
)
def test_an_unreadable_recording_is_named(content, said, tmp_path):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(ConfigurationError, match=said):
        Replay(tmp_path)


def test_a_replay_renames_and_translates_as_the_recorded_upstream_did(serve, tmp_path, stream):
    client = DeepSeekClient(models={"big": "deepseek-v4-pro"}, responses_via_chat=True)
    serve(backend=Recorder(client, tmp_path)).respond(model="big", stream=stream)
    reply = serve(backend=Replay(tmp_path)).respond(model="big", stream=stream)
    assert (reply.status_code, "simulated" in reply.text) == (200, True)


def test_version_1_still_replays_beside_recordings_of_a_renamed_model(serve, upstream, tmp_path):
    shutil.copytree(VERSION_1, tmp_path, dirs_exist_ok=True)
    client = DeepSeekClient(models={"*": "deepseek-v4-flash"})
    upstream.judge = lambda request: None
    serve(backend=Recorder(client, tmp_path)).chat()
    replaying = serve(backend=Replay(tmp_path))
    assert (run_tool_loop(replaying, False), replaying.chat().status_code) == ("七 bolts.", 200)


def test_translated_and_native_responses_cannot_share_a_folder(serve, tmp_path):
    for via_chat in (False, True):
        serve(backend=Recorder(DeepSeekClient(responses_via_chat=via_chat), tmp_path)).respond()
    with pytest.raises(ConfigurationError, match="responses_via_chat"):
        Replay(tmp_path)


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("umask", [0o000, 0o277], ids=oct)
def test_only_the_owner_can_ever_read_a_recording(umask, serve, stack, tmp_path, monkeypatch):
    tmp_path.chmod(0o755)
    stack.callback(os.umask, os.umask(umask))
    modes_before_chmod = []
    chmod = Path.chmod

    def noting_chmod(path, mode):
        modes_before_chmod.append(mode_of(path))
        chmod(path, mode)

    monkeypatch.setattr(Path, "chmod", noting_chmod)
    folder = tmp_path / "new" / "tapes"
    assert serve(backend=Recorder(DeepSeekClient(), folder)).chat().status_code == 200
    [file] = folder.iterdir()
    modes = [mode_of(path) for path in (tmp_path, folder.parent, folder, file)]
    assert modes == [0o755, 0o700, 0o700, 0o600]
    assert [mode for mode in modes_before_chmod if mode & 0o077] == []


def test_a_recording_that_fails_leaves_no_text_behind(serve, tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "replace", refuse)
    reply = serve(backend=Recorder(DeepSeekClient(), tmp_path)).chat()
    assert reply.json()["error"]["code"] == "recording_failed"
    assert list(tmp_path.iterdir()) == []
