"""All that one caller has stored, as JSON. What the host's hooks have added is left out."""

from collections.abc import Iterable
from itertools import accumulate

import anyio

from deepseek_asgi.formats.codec import JSON, decode, digest, encode
from deepseek_asgi.state import conversations, event_log
from deepseek_asgi.state.conversations import ConversationLog
from deepseek_asgi.state.files import FileIndex
from deepseek_asgi.state.logs import ALL, Logs
from deepseek_asgi.state.reasoning import all_reasoning
from deepseek_asgi.state.snapshots import Record, Snapshot, decode_record
from deepseek_asgi.state.store import NoSuchConversation, Store, get_in_batches
from deepseek_asgi.state.totals import sheets


async def export(
    store: Store, caller_id: str, allows_files: bool, keeps_totals: bool = False
) -> JSON:
    """Read everything of a caller's. Histories that have the same items share those objects."""
    keys = await store.keys(caller_id)
    records, blocks = await _records_and_blocks(store, caller_id, keys)
    snapshots = [_snapshot(record, blocks) for record in records]
    exported = {
        "caller": caller_id,
        "conversations": await _conversations(store.logs, caller_id),
        "responses": await _responses(store.logs, caller_id, snapshots),
        "chats": _longest(each.items for each in snapshots if each.response is None),
        "reasoning": await all_reasoning(store, caller_id, keys),
        "other_items": _other_items(snapshots, blocks),
    }
    files = await FileIndex(store.logs, caller_id).all()
    if files or allows_files:
        exported["files"] = [{**file.as_resource(), "inline": file.is_copy} for file in files]
    totals = await sheets.read_caller(store.logs, caller_id)
    if totals or keeps_totals:
        exported["usage"] = [total.as_json() for total in totals]
    return exported


async def _records_and_blocks(
    store: Store, caller_id: str, keys: list[str]
) -> tuple[list[Record], dict[str, list[JSON]]]:
    """Read the parts of the snapshots. An output item counts as a block of one."""
    records = []
    blocks = {}
    wanted = [key for key in keys if key.startswith(("r:", "q:", "b:", "i:"))]
    async for key, value in get_in_batches(store, caller_id, wanted):
        if key.startswith("b:"):
            # A string is the host's context.
            blocks[key] = [item for item in decode(value) if not isinstance(item, str)]
        elif key.startswith("i:"):
            blocks[key] = [decode(value)]
        else:
            records.append(decode_record(value))
        await anyio.lowlevel.checkpoint()
    return records, blocks


def _snapshot(record: Record, blocks: dict[str, list[JSON]]) -> Snapshot:
    """Return a record's snapshot. It has no items if some have been evicted."""
    keys = [record.key_of(name) for name in record.blocks]
    if not all(key in blocks for key in keys):
        return Snapshot([], response=record.response)
    items = [item for key in keys for item in blocks[key]]
    return Snapshot(items, response=record.response, output_length=record.output_length)


def _other_items(snapshots: list[Snapshot], blocks: dict[str, list[JSON]]) -> list[JSON]:
    """Return the items that deleted or evicted histories have left behind."""
    used = {id(item): item for snapshot in snapshots for item in snapshot.items}
    shown = {encode(item) for item in used.values()}
    rest = {
        encode(item): item for block in blocks.values() for item in block if id(item) not in used
    }
    return [item for encoded, item in rest.items() if encoded not in shown]


async def _conversations(logs: Logs, caller_id: str) -> list[JSON]:
    exported = []
    for resource in await conversations.recent(logs, caller_id, ALL, after=None):
        try:
            contents = await ConversationLog(logs, caller_id, resource["id"]).contents()
        except NoSuchConversation:
            continue
        exported.append({**resource, "items": contents.items})
    return exported


async def _responses(logs: Logs, caller_id: str, snapshots: list[Snapshot]) -> list[JSON]:
    by_id: dict[str, JSON] = {}
    # A response that has ended replaces itself as it was queued.
    for snapshot in sorted(snapshots, key=lambda each: not each.is_queued):
        if snapshot.response is not None:
            by_id[snapshot.response["id"]] = {**snapshot.as_response(), "input": snapshot.input}
    # Event logs have more on the responses that are running, were lost, or have `store: false`.
    for log in await logs.recent(caller_id, event_log.KIND, ALL, after=None):
        response = await event_log.response_so_far(logs, event_log.log_id(caller_id, log.name))
        if response:
            by_id[log.name] = {"input": [], **by_id.get(log.name, {}), **response}
    return sorted(by_id.values(), key=lambda response: response["created_at"])


def _longest(histories: Iterable[list[JSON]]) -> list[JSON]:
    """Return the chats that are not a prefix of another. Each turn has stored its own history."""
    chats = []
    # The hash of each prefix of those chats, and the digest of each message.
    prefixes = {0}
    digests: dict[int, str] = {}
    for messages in sorted(histories, key=len, reverse=True):
        for message in messages:
            if id(message) not in digests:
                digests[id(message)] = digest(encode(message))
        hashes = list(accumulate((digests[id(each)] for each in messages), _chained, initial=0))
        if hashes[-1] not in prefixes:
            prefixes.update(hashes)
            chats.append({"messages": messages})
    return chats


def _chained(earlier: int, message_digest: str) -> int:
    return hash((earlier, message_digest))
