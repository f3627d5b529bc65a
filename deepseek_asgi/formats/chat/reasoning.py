"""The two names of a chat message's reasoning."""

from deepseek_asgi.formats.codec import JSON


def with_reasoning_content(message: JSON) -> JSON:
    """Give a message or a delta `reasoning_content` too, if it has only `reasoning`.

    The first is DeepSeek's name, and the second is vLLM's and OpenRouter's.
    """
    reasoning = message.get("reasoning")
    if reasoning and isinstance(reasoning, str) and not message.get("reasoning_content"):
        return {**message, "reasoning_content": reasoning}
    return message
