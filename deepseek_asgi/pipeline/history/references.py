"""Replaces each `item_reference` in a request with the stored item that it names."""

from collections import Counter
from collections.abc import Callable

import anyio

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.limits import check_values
from deepseek_asgi.formats.responses import stored_items
from deepseek_asgi.formats.sizes import measure
from deepseek_asgi.pipeline.history import Owner
from deepseek_asgi.pipeline.reading import ReadBuffer
from deepseek_asgi.state.snapshots import Snapshots


async def resolve(
    snapshots: Snapshots, owner: Owner, items: list[JSON], not_found: Callable[[str], GatewayError]
) -> list[JSON]:
    """Return the items with no reference among them. It is the same list if there was none."""
    times_named = Counter(item["id"] for item in items if _is_reference(item))
    if not times_named:
        return items
    found = await snapshots.load_items(owner.caller_id, list(times_named), owner.reserve)
    missing = [each for each in times_named if not (each in found or stored_items.place_of(each))]
    if missing and await snapshots.item_arrives(owner.caller_id, missing[0]):
        found |= await snapshots.load_items(owner.caller_id, missing, owner.reserve)
    for item_id, item in found.items():
        # An item that is named many times is sent many times.
        if times_named[item_id] > 1:
            owner.reserve(len(encode(item)) * (times_named[item_id] - 1))
    listed = {item_id: times for item_id, times in times_named.items() if item_id not in found}
    found |= await _load_listed(snapshots, owner, listed, not_found)
    return [found[item["id"]] if _is_reference(item) else item for item in items]


async def _load_listed(
    snapshots: Snapshots,
    owner: Owner,
    times_named: dict[str, int],
    not_found: Callable[[str], GatewayError],
) -> dict[str, JSON]:
    """Return items by the ids that `input_items` gave them, which say where they are."""
    positions_by_response: dict[str, dict[str, int]] = {}
    for item_id in times_named:
        response_id, position = stored_items.place_of(item_id) or ("", 0)
        positions_by_response.setdefault(response_id, {})[item_id] = position
    found = {}
    values = 0
    with ReadBuffer(owner.buffers, owner.caller_id) as buffer:
        for response_id, positions in positions_by_response.items():
            snapshot = await snapshots.load_response(
                owner.caller_id, response_id, buffer.reserve, buffer.expect, may_be_queued=True
            )
            inputs = snapshot.input if snapshot else []
            await anyio.lowlevel.checkpoint()
            for item_id, position in positions.items():
                if position >= len(inputs):
                    raise not_found(item_id)
                # Of all that was read, only this becomes part of the request.
                item = inputs[position]
                found[item_id] = item
                owner.reserve(len(encode(item)) * times_named[item_id])
                values += measure(item).values * times_named[item_id]
                check_values(values)
    return found


def _is_reference(item: JSON) -> bool:
    return item.get("type") == "item_reference" or not (item.get("type") or item.get("role"))
