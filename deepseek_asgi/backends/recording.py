"""`Recorder` and `Replay`: backends that save an upstream's answers as files, and serve them."""

import hashlib
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

import anyio
import msgspec
from msgspec import Struct

from deepseek_asgi.backends.base import Backend, Batches, UpstreamRequest, UpstreamResponse
from deepseek_asgi.errors import ConfigurationError, GatewayError, UpstreamUnavailable
from deepseek_asgi.formats.codec import JSON, decode_answer, encode
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.models import upstream_name
from deepseek_asgi.repairs.normal_form import normal_form
from deepseek_asgi.repairs.profiles import DEEPSEEK, GENERIC, PROMPT
from deepseek_asgi.repairs.rule import ALL_FORMATS
from deepseek_asgi.repairs.text_files import (
    with_files_as_text,
    with_files_in_parts,
    with_notes_for_files,
)

FORMAT_VERSION = 1
MAX_DIFFERENCES = 5

_PROFILES = {profile.name: profile for profile in (DEEPSEEK, GENERIC, PROMPT)}
_FORMATS = {format.path: format for format in ALL_FORMATS}


class Failure(Struct):
    """The error in which a recorded answer ended."""

    status: int
    message: str
    code: str | None
    param: str | None


class Recording(Struct, omit_defaults=True):
    """One file: a repaired request, and its answer."""

    format_version: int
    profile: str
    path: str
    request: JSON | None
    # A stream's events, or the one reply.
    answer: list[msgspec.Raw]
    error: Failure | None = None
    # The upstream's settings that shaped the request, so that a replay shapes its own alike.
    model_names: dict[str, str] = {}
    responses_via_chat: bool = False


class Recorder(Backend):
    """A backend that passes requests on to `upstream`, and saves each answer in `folder`."""

    def __init__(self, upstream: Backend, folder: str | os.PathLike[str]) -> None:
        self.profile = upstream.profile
        self.formats = upstream.formats
        self.responses_via_chat = upstream.responses_via_chat
        self.model_names = upstream.model_names
        self.max_retries = upstream.max_retries
        self.base_url = upstream.base_url
        self._upstream = upstream
        self._folder = Path(folder)
        self._times_asked: Counter[str] = Counter()
        self._saved: set[str] = set()
        try:
            _make_private_folder(self._folder)
        except OSError as error:
            raise ConfigurationError(f"Can't record in {folder}: {error.strerror}.") from None

    def __repr__(self) -> str:
        return f"Recorder({self._upstream!r})"

    def send(self, request: UpstreamRequest) -> UpstreamResponse:
        response = self._upstream.send(request)
        response.batches = self._record(request, response.batches)
        return response

    async def pause(self, seconds: float) -> None:
        await self._upstream.pause(seconds)

    async def aclose(self) -> None:
        await self._upstream.aclose()

    async def _record(self, request: UpstreamRequest, batches: Batches) -> Batches:
        recording = Recording(
            FORMAT_VERSION,
            self.profile.name,
            request.path,
            request.body,
            answer=[],
            model_names=dict(self.model_names),
            responses_via_chat=self.responses_via_chat,
        )
        name = _name(request.path, request.body)
        self._times_asked[name] += 1
        file = self._folder / f"{name}-{self._times_asked[name]:03}.json"
        try:
            async with aclosing(batches):
                async for batch in batches:
                    recording.answer += [msgspec.Raw(encode(event)) for event in batch]
                    yield batch
        except GatewayError as error:
            # An outage or a bad key says nothing of the request, and must not replace its answer.
            if recording.answer or not isinstance(error, UpstreamUnavailable):
                recording.error = Failure(error.status, error.message, error.code, error.param)
                await self._save(name, file, recording)
            raise
        # The client's last event is held back until this generator ends.
        await self._save(name, file, recording)

    async def _save(self, name: str, file: Path, recording: Recording) -> None:
        try:
            if name not in self._saved:
                self._saved.add(name)
                # Otherwise an earlier run's answers to this request would be replayed among ours.
                for stale in self._folder.glob(f"{name}-*.json"):
                    stale.unlink()
            await anyio.to_thread.run_sync(_write, file, recording)
        except OSError as error:
            message = f"The answer came, but could not be recorded: {error.strerror}."
            raise GatewayError(500, message, code="recording_failed").forbid_retry() from None


class Replay(Backend):
    """A backend that answers from a `Recorder`'s files, with no network and no key."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._by_file = {file.name: _read(file) for file in sorted(Path(folder).glob("*.json"))}
        profiles = {recording.profile for recording in self._by_file.values()}
        if not profiles:
            raise ConfigurationError(f"{folder} holds no recordings. Make some with --record.")
        if len(profiles) > 1 or not profiles <= _PROFILES.keys():
            raise ConfigurationError(f"The recordings in {folder} must share one known profile.")
        self.profile = _PROFILES[profiles.pop()]
        recordings = self._by_file.values()
        self.responses_via_chat = any(each.responses_via_chat for each in recordings)
        if self.responses_via_chat and any(each.path == "/responses" for each in recordings):
            raise ConfigurationError(
                f"{folder} mixes recordings with and without responses_via_chat. Keep them apart."
            )
        self.model_names = dict(pair for each in recordings for pair in each.model_names.items())
        # By content, not by file name, so that files can be renamed and edited.
        self._by_request: dict[str, list[Recording]] = {}
        self._by_normal_form: dict[str, list[Recording]] = {}
        for recording in recordings:
            self._index(recording)

    def send(self, request: UpstreamRequest) -> UpstreamResponse:
        response = UpstreamResponse()
        response.batches = self._replay(request)
        return response

    def _index(self, recording: Recording) -> None:
        body = recording.request
        if body and self.model_names and not recording.model_names:
            # It has the name that the client asked for, and we will be sent the upstream's.
            body = {**body, "model": upstream_name(body.get("model", ""), self.model_names)}
        self._by_request.setdefault(_name(recording.path, body), []).append(recording)
        normal_name = self._normal_name(recording.path, body)
        self._by_normal_form.setdefault(normal_name, []).append(recording)

    def _find(self, request: UpstreamRequest) -> list[Recording]:
        """Return the recordings of a request: exact ones, or else those of an older release."""
        recordings = self._by_request.get(_name(request.path, request.body))
        if recordings is None:
            recordings = self._by_normal_form.get(self._normal_name(request.path, request.body))
        if recordings is None and request.body and request.path in _FORMATS:
            # An older release sent a note in place of a text file's content.
            body = with_notes_for_files(Draft(_FORMATS[request.path], request.body)).body
            recordings = self._by_normal_form.get(self._normal_name(request.path, body))
        if recordings is None:
            raise self._not_recorded(request)
        return recordings

    async def _replay(self, request: UpstreamRequest) -> Batches:
        recordings = self._find(request)
        # The answers to a repeated request are served round-robin.
        recording = recordings.pop(0)
        recordings.append(recording)
        for event in recording.answer:
            yield [decode_answer(bytes(event))]
        if recording.error:
            status, message, code, param = msgspec.structs.astuple(recording.error)
            raise GatewayError(status, message, code=code, param=param).forbid_retry()

    def _normal_name(self, path: str, body: JSON | None) -> str:
        """Return a request's name in normal form, which matches an older release's recording."""
        if body and path in _FORMATS:
            draft = with_files_in_parts(Draft(_FORMATS[path], body))
            # An older recording of another server than DeepSeek has text files as they came.
            with suppress(GatewayError):
                draft = finish(with_files_as_text(draft))
            body = normal_form(draft.format, draft.body, self.profile)
        return _name(path, body)

    def _not_recorded(self, request: UpstreamRequest) -> GatewayError:
        """Make the error that says how a request differs from the nearest recording."""
        asked = dict(_leaves({"route": request.path, **(request.body or {})}))
        encoded = encode(request.body)

        def differences(file: str) -> list[str]:
            recording = self._by_file[file]
            recorded = dict(_leaves({"route": recording.path, **(recording.request or {})}))
            return [
                _difference(place, asked.get(place, "absent"), recorded.get(place, "absent"))
                for place in asked | recorded
                if asked.get(place) != recorded.get(place)
            ]

        def distance(file: str) -> tuple[int, int]:
            shared = os.path.commonprefix([encoded, encode(self._by_file[file].request)])
            return len(differences(file)), -len(shared)

        nearest = min(self._by_file, key=distance)
        found = differences(nearest)
        if len(found) > MAX_DIFFERENCES:
            found[MAX_DIFFERENCES:] = [f"and {len(found) - MAX_DIFFERENCES} more"]
        message = (
            f"This request was not recorded. The nearest recording is {nearest}, and differs so: "
            f"{'; '.join(found)}."
        )
        return GatewayError(404, message, code="not_recorded")


def _name(path: str, body: JSON | None) -> str:
    """Return the start of the names of a request's files: its route, and a hash of it."""
    fingerprint = hashlib.sha256(encode([path, body], order="sorted")).hexdigest()[:16]
    return f"{path.split('/')[1]}-{fingerprint}"


def _leaves(value: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """Yield each plain value in some JSON, encoded, with its place."""
    if isinstance(value, dict) and value:
        for field, inner in value.items():
            yield from _leaves(inner, f"{place}.{field}".lstrip("."))
    elif isinstance(value, list) and value:
        for index, inner in enumerate(value):
            yield from _leaves(inner, f"{place}[{index}]")
    else:
        yield place, encode(value).decode()


def _difference(place: str, asked: str, recorded: str) -> str:
    start = max(0, len(os.path.commonprefix([asked, recorded])) - 30)
    excerpt = slice(start, start + 80)
    lead = "…" if start else ""
    return f"{place} is {lead}{asked[excerpt]}, but was {lead}{recorded[excerpt]}"


def _write(file: Path, recording: Recording) -> None:
    text = msgspec.json.format(encode(recording), indent=2)
    if len(recording.answer) > 1:
        # One event a line reads and diffs better than twenty lines for each token.
        without_events = msgspec.structs.replace(recording, answer=[])
        text = msgspec.json.format(encode(without_events), indent=2)
        events = b",\n    ".join(map(bytes, recording.answer))
        text = text.replace(b'\n  "answer": []', b'\n  "answer": [\n    %b\n  ]' % events)
    _write_private_file(file, text + b"\n")


def _make_private_folder(folder: Path) -> None:
    """Make a folder and its missing parents, for the owner alone. One that exists is left as is."""
    for each in [*reversed(folder.parents), folder]:
        if not each.is_dir():
            each.mkdir(mode=0o700, exist_ok=True)
            # The umask may have taken some of the owner's own rights.
            each.chmod(0o700)


def _write_private_file(file: Path, content: bytes) -> None:
    """Write a file whole or not at all. Only its owner can read it, even while it is written."""
    descriptor, name = tempfile.mkstemp(".part", f"{file.stem}-", file.parent)
    unfinished = Path(name)
    try:
        with open(descriptor, "wb") as stream:
            stream.write(content)
        unfinished.chmod(0o600)
        unfinished.replace(file)
    finally:
        unfinished.unlink(missing_ok=True)


def _read(file: Path) -> Recording:
    try:
        text = file.read_text("utf-8-sig")
        version = msgspec.json.decode(text, type=JSON).get("format_version")
        if version != FORMAT_VERSION:
            known = f"this release knows version {FORMAT_VERSION}"
            raise ValueError(f"it has format version {version}, and {known}")
        return msgspec.json.decode(text, type=Recording)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise ConfigurationError(f"The recording {file} can't be read: {error}.") from None
