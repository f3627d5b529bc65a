"""The Responses API, with the state that DeepSeek's own route lacks."""

from collections import Counter

from deepseek_asgi.errors import bad_request, unsupported
from deepseek_asgi.exchange import Exchange
from deepseek_asgi.formats.codec import JSON, encode, without
from deepseek_asgi.formats.responses import RESPONSES, stored_items
from deepseek_asgi.relay import Relay
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.routes.conversation import ConversationGeneration, not_found
from deepseek_asgi.services import Services
from deepseek_asgi.state.conversations import Conversation

# DeepSeek would answer 200 and ignore these, so the caller would lose something in silence.
_UNSUPPORTED = {
    "background": "Background responses are not supported. Stream the response instead.",
    "conversation": "Conversation objects are not supported. Use previous_response_id instead.",
    "prompt": "Prompts that are stored at OpenAI are not supported. Send instructions instead.",
}


class ResponseGeneration(ConversationGeneration):
    format = RESPONSES
    resume_field = "previous_response_id"

    async def recall(self, draft: Draft) -> Draft:
        for field, message in _UNSUPPORTED.items():
            if draft.body.get(field):
                raise unsupported(message, field)
        if not (
            draft.history or draft.body.get("instructions") or draft.body.get(self.resume_field)
        ):
            raise bad_request(
                "Missing required parameter: 'input'.", "input", "missing_required_parameter"
            )
        if wanted := Counter(item["id"] for item in draft.history if _is_reference(item)):
            found = await self._load_items(set(wanted))
            # An item that is named many times is sent many times.
            repeats = (len(encode(found[name])) * (times - 1) for name, times in wanted.items())
            self.exchange.share.take(sum(repeats))
            draft = draft.edit_items(
                lambda item: found[item["id"]] if _is_reference(item) else item
            )
        return await super().recall(draft)

    async def load(self, stored_id: str) -> Conversation:
        conversation = await _load(self.services, self.exchange, stored_id)
        if conversation is None:
            code = "previous_response_not_found"
            raise not_found(self.services, "response", self.resume_field, code)
        return conversation

    def to_store(self, history: list[JSON], relay: Relay) -> tuple[str, Conversation]:
        response = relay.answer.reply()
        rest = {**without(response, "output"), "store": True}
        return response["id"], Conversation(history, None, rest, len(response["output"]))

    async def _load_items(self, ids: set[str]) -> dict[str, JSON]:
        reserve = self.exchange.share.take
        found = await self.services.conversations.load_items(self.caller_id, list(ids), reserve)
        inputs: dict[str, list[JSON]] = {}
        for item_id in ids - found.keys():
            response_id, position = stored_items.place_of(item_id) or ("", 0)
            if response_id not in inputs:
                listed = await _load(self.services, self.exchange, response_id)
                inputs[response_id] = listed.input if listed else []
            if position >= len(inputs[response_id]):
                raise not_found(
                    self.services, f"item ({item_id[:100]!r})", "input", "item_not_found"
                )
            found[item_id] = inputs[response_id][position]
        return found


def _is_reference(item: JSON) -> bool:
    return item.get("type") == "item_reference" or not (item.get("type") or item.get("role"))


async def _load(services: Services, exchange: Exchange, response_id: str) -> Conversation | None:
    conversation = await services.conversations.load(
        exchange.caller.id, response_id, exchange.share.take
    )
    return conversation if conversation and conversation.response else None


async def _named_in_path(services: Services, exchange: Exchange) -> Conversation:
    conversation = await _load(services, exchange, exchange.subject)
    if conversation is None:
        raise not_found(services, "response", None, "response_not_found")
    return conversation


async def retrieve(services: Services, exchange: Exchange) -> JSON:
    if exchange.http.query_params.get("stream") == "true":
        raise unsupported("A stored response can't be streamed again.", "stream")
    conversation = await _named_in_path(services, exchange)
    return {**(conversation.response or {}), "output": conversation.output}


async def delete(services: Services, exchange: Exchange) -> JSON:
    conversation = await _named_in_path(services, exchange)
    await services.conversations.delete(exchange.caller.id, exchange.subject, conversation)
    return {"id": exchange.subject, "object": "response.deleted", "deleted": True}


async def input_items(services: Services, exchange: Exchange) -> JSON:
    conversation = await _named_in_path(services, exchange)
    return stored_items.page(exchange.subject, conversation.input, exchange.http.query_params)
