"""The reasoning of tool-calling turns, kept for clients that drop it.

A turn's reasoning is stored once, named by its content (`w:`), and each of its calls has an entry
with that name (`c:`). Format 1 also allows a whole copy under each call (`t:`). Those are read, and
renewed in the other form.
"""

from collections.abc import Iterable, Mapping, Sequence

import msgspec

from deepseek_asgi.formats.base import AssistantTurn, RememberedReasoning
from deepseek_asgi.formats.codec import decode, digest, encode
from deepseek_asgi.state.store import Reserve, Store, get_in_batches


class ReasoningMemory:
    """Reasoning by the id of the tool call that it led to."""

    def __init__(self, store: Store, ttl: float) -> None:
        self._store = store
        self.ttl = ttl

    async def recall(
        self, caller_id: str, turns: list[AssistantTurn], reserve: Reserve
    ) -> dict[str, RememberedReasoning]:
        """Return what is stored for a history's calls, if any of them lacks its reasoning.

        Each reasoning is reserved once, however many calls share it.
        """
        if not any(turn.call_ids and turn.reasoning is None for turn in turns):
            return {}
        ids = list({call_id for turn in turns for call_id in turn.call_ids})
        names = await self._store.get(caller_id, [_key("c", call_id) for call_id in ids])
        keys = [
            f"w:{name.hex()}" if name else _key("t", call_id)
            for call_id, name in zip(ids, names, strict=True)
        ]
        found = await self._load(caller_id, list(set(keys)), reserve)
        return {call_id: found[key] for call_id, key in zip(ids, keys, strict=True) if key in found}

    def entries(
        self, new_turns: Iterable[AssistantTurn], in_use: Mapping[str, RememberedReasoning]
    ) -> dict[str, bytes]:
        """Return what to store: the new turns' reasoning, and any that is still in use."""
        by_call_id = dict(in_use)
        for turn in new_turns:
            if turn.reasoning and turn.call_ids:
                reasoning = RememberedReasoning(turn.reasoning, turn.call_ids[0])
                by_call_id |= dict.fromkeys(turn.call_ids, reasoning)
        entries = {}
        names: dict[RememberedReasoning, str] = {}
        for call_id, reasoning in by_call_id.items():
            if reasoning not in names:
                value = encode(reasoning)
                names[reasoning] = digest(value)
                entries[f"w:{names[reasoning]}"] = value
            entries[_key("c", call_id)] = bytes.fromhex(names[reasoning])
        return entries

    async def _load(
        self, caller_id: str, keys: Sequence[str], reserve: Reserve
    ) -> dict[str, RememberedReasoning]:
        """Return the reasoning under each key that has any. Equal copies become one object."""
        found = {}
        decoded: dict[bytes, RememberedReasoning] = {}
        async for key, value in get_in_batches(self._store, caller_id, keys):
            if value not in decoded:
                reserve(len(value))
                try:
                    decoded[value] = msgspec.json.decode(value, type=RememberedReasoning)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    continue
            found[key] = decoded[value]
        return found


async def all_reasoning(store: Store, caller_id: str, keys: Iterable[str]) -> list[str]:
    """Return the text of each reasoning that is stored under one of a caller's keys."""
    with_text = [key for key in keys if key.startswith(("w:", "t:"))]
    texts = [decode(value)[0] async for _, value in get_in_batches(store, caller_id, with_text)]
    return list(dict.fromkeys(texts))


def _key(kind: str, call_id: str) -> str:
    return f"{kind}:{digest(call_id.encode())}"
