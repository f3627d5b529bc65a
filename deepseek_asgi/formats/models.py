"""The format of the model list."""

from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.shapes import Shape, check_answer

MODELS_PATH = "/models"


class _Model(Shape):
    id: str


class _ModelList(Shape):
    data: list[_Model]


def model_entry(name: str) -> JSON:
    """Make an entry of the list."""
    # DeepSeek gives no date, and OpenAI's clients demand one.
    return {"id": name, "object": "model", "created": 0, "owned_by": "deepseek"}


def read_models(reply: JSON) -> list[JSON]:
    """Return the entries of an upstream's list, each with all the fields that OpenAI's have."""
    check_answer(reply, _ModelList)
    return [model_entry(model["id"]) | model for model in reply["data"]]
