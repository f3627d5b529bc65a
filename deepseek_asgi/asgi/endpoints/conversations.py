"""The routes of the Conversations API."""

from typing import TYPE_CHECKING

from deepseek_asgi.asgi.connection import Connection
from deepseek_asgi.core import Core
from deepseek_asgi.errors import bad_request
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.ids import new_conversation_id
from deepseek_asgi.formats.responses import shapes, stored_items
from deepseek_asgi.formats.responses.pages import limit_of, page_of
from deepseek_asgi.formats.shapes import Shape
from deepseek_asgi.pipeline.run import Run

if TYPE_CHECKING:
    from deepseek_asgi.pipeline.history.conversation import Conversation


async def create(core: Core, run: Run, connection: Connection) -> None:
    """Make a conversation."""
    conversation = core.responses.conversation(run.as_owner(), new_conversation_id())
    request = await _read(shapes.NewConversation, core, run, connection)
    items = await _items_to_store(request, core, run)
    await connection.send_json(await conversation.create(request.get("metadata") or {}, items))


async def list_recent(core: Core, run: Run, connection: Connection) -> None:
    """Send a page of the caller's conversations, the most recently used first."""
    query = connection.request.query_params
    if query.get("order", "desc") != "desc":
        raise bad_request("Conversations are listed only in the order 'desc'.", "order")
    limit = limit_of(query)
    found = await core.responses.recent_conversations(
        run.as_owner(), limit + 1, query.get("after") or None
    )
    await connection.send_json(page_of(found[:limit], has_more=len(found) > limit))


async def retrieve(core: Core, run: Run, connection: Connection) -> None:
    """Send a conversation, without its items."""
    await connection.send_json(await _conversation_in_path(core, run, connection).resource())


async def update(core: Core, run: Run, connection: Connection) -> None:
    """Replace a conversation's metadata."""
    conversation = _conversation_in_path(core, run, connection)
    request = await _read(shapes.ConversationUpdate, core, run, connection)
    await connection.send_json(await conversation.set_metadata(request["metadata"] or {}))


async def delete(core: Core, run: Run, connection: Connection) -> None:
    """Remove a conversation, with the responses that were made in it."""
    conversation = _conversation_in_path(core, run, connection)
    await conversation.delete()
    deleted = {"id": conversation.id, "object": "conversation.deleted", "deleted": True}
    await connection.send_json(deleted)


async def create_items(core: Core, run: Run, connection: Connection) -> None:
    """Add items to a conversation."""
    conversation = _conversation_in_path(core, run, connection)
    request = await _read(shapes.NewItems, core, run, connection)
    added = await conversation.add_items(await _items_to_store(request, core, run))
    await connection.send_json(page_of([stored_items.as_resource(item) for item in added]))


async def list_items(core: Core, run: Run, connection: Connection) -> None:
    """Send a page of a conversation's items."""
    async with _conversation_in_path(core, run, connection).items() as items:
        await connection.send_json(stored_items.page(items, connection.request.query_params))


async def retrieve_item(core: Core, run: Run, connection: Connection) -> None:
    """Send one of a conversation's items."""
    item = await _conversation_in_path(core, run, connection).item(connection.path_params[1])
    await connection.send_json(stored_items.as_resource(item))


async def delete_item(core: Core, run: Run, connection: Connection) -> None:
    """Remove one of a conversation's items."""
    conversation = _conversation_in_path(core, run, connection)
    await connection.send_json(await conversation.remove_item(connection.path_params[1]))


def _conversation_in_path(core: Core, run: Run, connection: Connection) -> "Conversation":
    return core.responses.conversation(run.as_owner(), connection.path_params[0])


async def _read(shape: type[Shape], core: Core, run: Run, connection: Connection) -> JSON:
    # The specification lets a conversation be made with no body at all.
    return await run.decode(await connection.read_body(core.pipeline.buffers) or b"{}", shape)


async def _items_to_store(request: JSON, core: Core, run: Run) -> list[JSON]:
    """Return a request's items, ready to store. A model will read them, so `before` sees them."""
    items = await run.preparation.read_items(request.get("items") or [])
    if items and core.pipeline.hooks:
        items = await core.pipeline.hooks.before_items(run.id, run.caller, items)
    return await core.responses.resolve_references(run.as_owner(), items)
