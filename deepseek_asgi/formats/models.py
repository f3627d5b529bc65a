"""Model lists."""

from deepseek_asgi.errors import malformed_answer
from deepseek_asgi.formats.codec import JSON


def model_entry(name: str) -> JSON:
    # DeepSeek gives no date, and OpenAI's clients demand one.
    return {"id": name, "object": "model", "created": 0, "owned_by": "deepseek"}


def read_models(reply: JSON) -> list[JSON]:
    try:
        return [model_entry(model["id"]) | model for model in reply["data"]]
    except (KeyError, TypeError):
        raise malformed_answer("it is not a list of models") from None
