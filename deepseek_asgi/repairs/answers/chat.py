"""Answer repairs on a chat completion and its chunks."""

from deepseek_asgi.formats.chat.reply import TEXT_FIELDS
from deepseek_asgi.formats.chat.tool_calls import arguments_text, begins_another_call, call_name
from deepseek_asgi.formats.codec import JSON, without, without_nulls
from deepseek_asgi.repairs.answers.faults import Call
from deepseek_asgi.repairs.answers.filter import RepairFilter, StreamedCall
from deepseek_asgi.repairs.answers.repair import AnswerRepair

_FINISHED = ("stop", "tool_calls")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_OTHER_OUTPUT = ("refusal", "function_call", "server_tool_calls", "tool_calls", "audio", "images")
_FIELDS_OF_PIECES = frozenset({"index", "function"})


class ChatRepairs(RepairFilter):
    """Repairs an answer that has one choice."""

    def __init__(self, repair: AnswerRepair) -> None:
        super().__init__(repair)
        self._calls_by_index: dict[int, StreamedCall] = {}
        self._is_reasoning = False
        self._has_ended = False

    def whole(self, reply: JSON) -> JSON:
        for choice in reply["choices"][:1]:
            message = choice["message"]
            is_finished = choice["finish_reason"] in _FINISHED
            self.repair.has_other_output = any(map(message.get, _OTHER_OUTPUT))
            self._repair_text(message)
            self._end_text(message)
            calls: list[JSON] = []
            if self.repair.request.has_tools:
                calls = message.get("tool_calls") or []
            native_calls = [self._whole_call(call["function"], is_finished) for call in calls]
            self.repair.end(native_calls, is_finished)
            _append(message, "content", self.repair.take_blanks())
            if self.repair.recovered:
                message["tool_calls"] = calls + self._recovered_calls(reply)
                choice["finish_reason"] = "tool_calls"
        return reply

    def _whole_call(self, function: JSON, is_finished: bool) -> Call:
        given = arguments_text(function.get("arguments"))
        if not is_finished:
            return Call(function["name"], given)
        repaired = self.repair.repaired_arguments(function["name"], given)
        if repaired != given:
            function["arguments"] = repaired
        return Call(function["name"], repaired)

    def events(self, events: list[JSON]) -> list[JSON]:
        if self.repair.is_settled():
            return events
        ready: list[JSON] = []
        # The deltas of the chunks since the last one that had more than text.
        text_deltas: list[JSON] = []
        is_text = TEXT_FIELDS.issuperset
        for chunk in events:
            for choice in chunk["choices"]:
                delta = choice["delta"]
                if choice.get("finish_reason") or not is_text(delta):
                    if text_deltas:
                        self._repair_together(text_deltas)
                        text_deltas = []
                    ready += self._take_chunk(chunk, choice)
                    break
                text_deltas.append(delta)
            else:
                ready.append(chunk)
        if text_deltas:
            self._repair_together(text_deltas)
        if self.holds_calls:
            ready += self._release_if_full()
        return ready

    def _take_chunk(self, chunk: JSON, choice: JSON) -> list[JSON]:
        """Take a chunk that has more than text."""
        if self._has_ended:
            self._correct_finish_reason(choice)
            return [chunk]
        delta = choice["delta"]
        if delta.get("tool_calls") and self.repair.request.has_tools:
            passing = [piece for piece in delta.pop("tool_calls") if self._take_piece(chunk, piece)]
            if passing:
                delta["tool_calls"] = passing
            elif not (any(delta.values()) or _holds_more(chunk, choice)):
                return []
        self.repair.has_other_output |= any(map(delta.get, _OTHER_OUTPUT))
        self._repair_text(delta)
        return self._finish(chunk, choice) if choice.get("finish_reason") else [chunk]

    # Text.

    def _repair_together(self, deltas: list[JSON]) -> None:
        """Repair the deltas of one read as one text, which is cheaper and gives the same result."""
        # A search's events, which stand beside the deltas, divide its reasoning into steps.
        if len(deltas) == 1 or self.repair.request.has_only_server_tools:
            for delta in deltas:
                self._repair_text(delta)
            return
        given = {field: _joined(deltas, field) for field in set().union(*deltas)}
        repaired = dict(given)
        self._repair_text(repaired)
        if repaired != given:
            for delta in deltas:
                delta |= {field: "" for field, text in delta.items() if text}
            deltas[-1] |= {field: text for field, text in repaired.items() if text}

    def _repair_text(self, delta: JSON) -> None:
        """Repair a delta or a whole message in place."""
        reasoning = delta.get("reasoning_content") or delta.get("reasoning")
        if reasoning and isinstance(reasoning, str):
            self._is_reasoning = True
            repaired = self.repair.feed_reasoning(reasoning)
            if repaired != reasoning:
                delta |= {field: repaired for field in _REASONING_FIELDS if delta.get(field)}
        text = delta.get("content")
        if text:
            if self._is_reasoning:
                self._end_reasoning(delta)
            delta["content"] = self.repair.feed_text(text)

    def _end_reasoning(self, delta: JSON) -> None:
        self._is_reasoning = False
        rest = self.repair.end_reasoning()
        fields = [field for field in _REASONING_FIELDS if isinstance(delta.get(field), str)]
        for field in fields or ["reasoning_content"]:
            _append(delta, field, rest)

    def _end_text(self, delta: JSON) -> None:
        if self._is_reasoning:
            self._end_reasoning(delta)
        _append(delta, "content", self.repair.end_text())

    # Calls.

    def _take_piece(self, chunk: JSON, piece: JSON) -> bool:
        """Gather a piece of a call, and return whether it is passed on as it comes."""
        index = piece.get("index") or 0
        call = self._calls_by_index.get(index)
        if call is None or ("id" in piece and _begins_another(piece, call)):
            piece["index"] = len(self._calls)
            opening = _chunk_like(chunk, {"tool_calls": [piece]})
            call = self._begin_call(call_name(piece), opening)
            self._calls_by_index[index] = call
        elif call.is_held and not _FIELDS_OF_PIECES.issuperset(piece):
            # A held call is sent as one piece, which must keep the later pieces' unknown fields.
            other_fields = without(piece, "id", "type", *_FIELDS_OF_PIECES)
            _first_piece(call).update(without_nulls(other_fields))
        if self._gather(call, piece.get("function", {}).get("arguments") or ""):
            return False
        piece["index"] = _first_piece(call)["index"]
        return True

    def _is_whole(self, call: StreamedCall) -> bool:
        # Chat doesn't say, and pieces of several calls may come in any order.
        if not call.arguments.rstrip().endswith(b"}"):
            return False
        return call is not self._calls[-1] or self.repair.is_usable(call.whole())

    def _take_held_events(self) -> list[JSON]:
        chunks = []
        for call in self._calls:
            if call.is_held:
                piece = _first_piece(call)
                piece["function"]["arguments"] = call.arguments.decode()
                # A copy, since the reader edits what it is given.
                chunks.append(_chunk_like(call.opening, {"tool_calls": [{**piece}]}))
        if chunks:
            _append(chunks[0]["choices"][0]["delta"], "content", self.repair.take_blanks())
        return chunks

    def _recovered_calls(self, answer: JSON) -> list[JSON]:
        return [
            {
                "id": "call_" + self.repair.new_id(answer.get("id"), position),
                "type": "function",
                "function": call._asdict(),
            }
            for position, call in enumerate(self.repair.recovered)
        ]

    # The end.

    def _finish(self, chunk: JSON, choice: JSON) -> list[JSON]:
        self._has_ended = True
        delta = choice["delta"]
        self._end_text(delta)
        calls = self._end_calls(choice["finish_reason"] in _FINISHED, other_calls=[])
        if not self.repair.fault:
            _append(delta, "content", self.repair.take_blanks())
        for index, call in enumerate(self._recovered_calls(chunk), len(self._calls)):
            calls.append(_chunk_like(chunk, {"tool_calls": [{"index": index, **call}]}))
        self._correct_finish_reason(choice)
        if not (calls and any(delta.values())):
            return [*calls, chunk]
        # Text comes before calls, as in a whole answer.
        choice["delta"] = {}
        return [_chunk_like(chunk, delta), *calls, chunk]

    def _correct_finish_reason(self, choice: JSON) -> None:
        if self.repair.recovered and choice.get("finish_reason") == "stop":
            choice["finish_reason"] = "tool_calls"


def _first_piece(call: StreamedCall) -> JSON:
    """Return a call's first piece."""
    piece: JSON = call.opening["choices"][0]["delta"]["tool_calls"][0]
    return piece


def _begins_another(piece: JSON, call: StreamedCall) -> bool:
    return begins_another_call(piece, _first_piece(call).get("id"))


def _holds_more(chunk: JSON, choice: JSON) -> bool:
    """Return whether a chunk is of use even with an empty delta."""
    return bool(choice.get("finish_reason") or choice.get("logprobs") or chunk.get("usage"))


def _joined(deltas: list[JSON], field: str) -> str:
    return "".join([delta.get(field) or "" for delta in deltas])


def _append(delta: JSON, field: str, text: str) -> None:
    if text:
        delta[field] = (delta.get(field) or "") + text


def _chunk_like(chunk: JSON, delta: JSON) -> JSON:
    """Return a copy of a chunk with another delta, and no finish reason, logprobs or usage."""
    choice = {**chunk["choices"][0], "delta": delta, "finish_reason": None}
    if choice.get("logprobs"):
        choice["logprobs"] = None
    return {**without(chunk, "usage"), "choices": [choice]}
