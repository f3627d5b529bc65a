"""The reasoning of tool-calling turns, kept for clients that drop it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import msgspec

from deepseek_asgi.formats.base import AssistantTurn, RememberedReasoning
from deepseek_asgi.formats.codec import digest, encode
from deepseek_asgi.state.store import Store


class ReasoningMemory:
    """Reasoning by the id of the tool call that it led to."""

    def __init__(self, store: Store, ttl: float) -> None:
        self._store = store
        self._ttl = ttl

    async def recall(
        self, caller_id: str, turns: list[AssistantTurn]
    ) -> dict[str, RememberedReasoning]:
        """Return what is stored for a history's calls, if any of them lacks its reasoning."""
        if not any(turn.call_ids and turn.reasoning is None for turn in turns):
            return {}
        ids = list({call_id for turn in turns for call_id in turn.call_ids})
        values = await self._store.get(caller_id, [_key(call_id) for call_id in ids])
        found = {}
        for call_id, value in zip(ids, values, strict=True):
            if value is not None:
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    found[call_id] = msgspec.json.decode(value, type=RememberedReasoning)
        return found

    async def remember(
        self,
        caller_id: str,
        new_turns: Iterable[AssistantTurn],
        in_use: Mapping[str, RememberedReasoning],
    ) -> None:
        """Store the new turns' reasoning, and renew that of a conversation that is still going."""
        by_call_id = dict(in_use)
        for turn in new_turns:
            if turn.reasoning and turn.call_ids:
                reasoning = RememberedReasoning(turn.reasoning, turn.call_ids[0])
                by_call_id |= dict.fromkeys(turn.call_ids, reasoning)
        if by_call_id:
            entries = {_key(call_id): encode(value) for call_id, value in by_call_id.items()}
            await self._store.put(caller_id, entries, self._ttl)


def _key(call_id: str) -> str:
    return f"t:{digest(call_id.encode())}"
