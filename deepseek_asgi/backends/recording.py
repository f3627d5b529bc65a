"""Record an upstream's exchanges as files, and answer from those files."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import aclosing
from pathlib import Path
from typing import Any

import anyio
import msgspec
from msgspec import Struct

from deepseek_asgi.backends.protocol import Backend, Batches, Call
from deepseek_asgi.errors import ConfigurationError, GatewayError, UpstreamUnavailable
from deepseek_asgi.formats.codec import JSON, decode, encode, plain
from deepseek_asgi.repairs.profiles import DEEPSEEK, GENERIC, PROMPT

FORMAT_VERSION = 1
MAX_DIFFERENCES = 5

_PROFILES = {profile.name: profile for profile in (DEEPSEEK, GENERIC, PROMPT)}


class Failure(Struct):
    status: int
    message: str
    code: str | None
    param: str | None


class Recording(Struct, omit_defaults=True):
    format_version: int
    profile: str
    path: str
    request: JSON | None
    # A stream's events, or the one reply.
    answer: list[msgspec.Raw]
    error: Failure | None = None


class Recorder:
    """A backend that saves each finished exchange with `upstream` in `folder`."""

    def __init__(self, upstream: Backend, folder: str | os.PathLike[str]) -> None:
        self.profile = upstream.profile
        self._upstream = upstream
        self._folder = Path(folder)
        self._times_asked: Counter[str] = Counter()
        self._saved: set[str] = set()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigurationError(f"Can't record in {folder}: {error.strerror}.") from None

    async def send(self, call: Call) -> Batches:
        recording = Recording(FORMAT_VERSION, self.profile.name, call.path, plain(call.body), [])
        name = _name(call.path, call.body)
        self._times_asked[name] += 1
        file = self._folder / f"{name}-{self._times_asked[name]:03}.json"
        try:
            async with aclosing(self._upstream.send(call)) as batches:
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
                # Or an earlier run's answers to the same request would be replayed among ours.
                for stale in self._folder.glob(f"{name}-*.json"):
                    stale.unlink()
            await anyio.to_thread.run_sync(_write, file, recording)
        except OSError as error:
            message = f"The answer came, but could not be recorded: {error.strerror}."
            raise GatewayError(500, message, code="recording_failed").forbid_retry() from None

    async def aclose(self) -> None:
        await self._upstream.aclose()


class Replay:
    """A backend that answers from a `Recorder`'s files, with no network and no key."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._by_file = {file.name: _read(file) for file in sorted(Path(folder).glob("*.json"))}
        profiles = {recording.profile for recording in self._by_file.values()}
        if not profiles:
            raise ConfigurationError(f"{folder} holds no recordings. Make some with --record.")
        if len(profiles) > 1 or not profiles <= _PROFILES.keys():
            raise ConfigurationError(f"The recordings in {folder} must share one known profile.")
        self.profile = _PROFILES[profiles.pop()]
        # By content, not by file name, so that files can be renamed and edited.
        self._by_request: dict[str, list[Recording]] = {}
        for each in self._by_file.values():
            self._by_request.setdefault(_name(each.path, each.request), []).append(each)

    async def send(self, call: Call) -> Batches:
        call.context.attempts += 1
        recordings = self._by_request.get(_name(call.path, call.body))
        if recordings is None:
            raise self._not_recorded(call)
        # The answers to a repeated request come in turn.
        recording = recordings.pop(0)
        recordings.append(recording)
        for event in recording.answer:
            yield [decode(event)]
        if failure := recording.error:
            status, message, code, param = msgspec.structs.astuple(failure)
            raise GatewayError(status, message, code=code, param=param).forbid_retry()

    async def aclose(self) -> None:
        pass

    def _not_recorded(self, call: Call) -> GatewayError:
        asked = dict(_leaves({"route": call.path, **(plain(call.body) or {})}))

        def differences(file: str) -> list[str]:
            recording = self._by_file[file]
            recorded = dict(_leaves({"route": recording.path, **(recording.request or {})}))
            return [
                _difference(place, asked.get(place, "absent"), recorded.get(place, "absent"))
                for place in asked | recorded
                if asked.get(place) != recorded.get(place)
            ]

        def distance(file: str) -> tuple[int, int]:
            shared = os.path.commonprefix([encode(call.body), encode(self._by_file[file].request)])
            return len(differences(file)), -len(shared)

        nearest = min(self._by_file, key=distance)
        found = differences(nearest)
        more = f"; and {len(found) - MAX_DIFFERENCES} more" if len(found) > MAX_DIFFERENCES else ""
        message = (
            f"This request was not recorded. The nearest recording is {nearest}, and differs so: "
            f"{'; '.join(found[:MAX_DIFFERENCES])}{more}."
        )
        return GatewayError(404, message, code="not_recorded")


def _name(path: str, body: JSON | None) -> str:
    fingerprint = hashlib.sha256(encode([path, plain(body)], order="sorted")).hexdigest()[:16]
    return f"{path.split('/')[1]}-{fingerprint}"


def _leaves(value: Any, place: str = "") -> Iterator[tuple[str, str]]:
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
    now, then = (f"{'…' * bool(start)}{text[start : start + 80]}" for text in (asked, recorded))
    return f"{place} is {now}, but was {then}"


def _write(file: Path, recording: Recording) -> None:
    text = msgspec.json.format(encode(recording), indent=2)
    if len(recording.answer) > 1:
        # One event a line reads and diffs better than twenty lines for each token.
        hollow = msgspec.json.format(
            encode(msgspec.structs.replace(recording, answer=[])), indent=2
        )
        events = b",\n    ".join(map(bytes, recording.answer))
        text = hollow.replace(b'\n  "answer": []', b'\n  "answer": [\n    %b\n  ]' % events)
    unfinished = file.with_suffix(".part")
    unfinished.write_bytes(text + b"\n")
    unfinished.replace(file)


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
