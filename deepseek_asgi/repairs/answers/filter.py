"""`RepairFilter`: what the filters for chat and for Responses share."""

from abc import ABC, abstractmethod

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.estimates import text_size
from deepseek_asgi.formats.filters import AnswerFilter
from deepseek_asgi.repairs.answers.faults import Call
from deepseek_asgi.repairs.answers.repair import AnswerRepair

# Calls are held back so that they can still be repaired, or asked for again. The pipeline bounds
# the time, and this the size.
MAX_HELD_CHARACTERS = 250_000


class StreamedCall:
    """A function call that arrives in pieces. `opening` is the event that began it."""

    def __init__(self, name: str, opening: JSON) -> None:
        self.name = name
        self.opening = opening
        self.arguments = bytearray()
        self.is_held = True

    def whole(self) -> Call:
        """Return the call as it stands."""
        return Call(self.name, self.arguments.decode())


class RepairFilter(AnswerFilter, ABC):
    """Feeds one format's text and calls to an `AnswerRepair`, and writes the result back."""

    def __init__(self, repair: AnswerRepair) -> None:
        self.repair = repair
        # Whether there are calls that `release` would pass on.
        self.holds_calls = False
        self._has_passed_a_call = False
        self._calls: list[StreamedCall] = []
        self._held_size = 0
        self._awaits_the_end = False

    @property
    def changes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.repair.changes.names

    def release(self) -> list[JSON]:
        """Return the events of the calls that are held, before the answer has ended."""
        self.holds_calls = False
        whole_calls = [call for call in self._calls if call.is_held and self._is_whole(call)]
        self._repair_calls(whole_calls)
        if not all(self.repair.is_usable(call.whole()) for call in whole_calls):
            # Nobody waits for these, since the model will be asked again.
            self._hold_until_the_end()
            return []
        return self._pass_calls()

    def has_passed_a_bad_answer(self) -> bool:
        """Return whether the answer is unusable, and the client has some of its calls already."""
        return self._has_passed_a_call and self.repair.fault is not None

    def withheld_size(self) -> int:
        """Return about how many characters the model wrote that were not passed on."""
        return self._held_size + self.repair.withheld_length()

    @abstractmethod
    def _is_whole(self, call: StreamedCall) -> bool:
        """Return whether all of a call's arguments seem to have come."""

    @abstractmethod
    def _take_held_events(self) -> list[JSON]:
        """Return the events of the held calls, with their arguments as they are now."""

    def _begin_call(self, name: str, opening: JSON) -> StreamedCall:
        self._calls.append(StreamedCall(name, opening))
        self._hold(len(name))
        return self._calls[-1]

    def _gather(self, call: StreamedCall, piece: str) -> bool:
        """Add to a call's arguments, and return whether they are held."""
        call.arguments += piece.encode()
        if call.is_held:
            self._held_size += text_size(piece)
        return call.is_held

    def _hold(self, size: int) -> None:
        self._held_size += size
        self.holds_calls = not self._awaits_the_end

    def _hold_until_the_end(self) -> None:
        self._awaits_the_end = True
        self.holds_calls = False

    def _release_if_full(self) -> list[JSON]:
        return self.release() if self._held_size > MAX_HELD_CHARACTERS else []

    def _end_calls(self, is_finished: bool, other_calls: list[Call]) -> list[JSON]:
        """Judge the answer. Unless it is unusable, return the events of the calls still held."""
        self.holds_calls = False
        if is_finished:
            self._repair_calls([call for call in self._calls if call.is_held])
        self.repair.end([call.whole() for call in self._calls] + other_calls, is_finished)
        return [] if self.repair.fault else self._pass_calls()

    def _repair_calls(self, calls: list[StreamedCall]) -> None:
        for call in calls:
            call.arguments[:] = self.repair.repaired_arguments(*call.whole()).encode()

    def _pass_calls(self) -> list[JSON]:
        events = self._take_held_events()
        self._has_passed_a_call |= bool(events)
        for call in self._calls:
            call.is_held = False
        self._held_size = 0
        return events
