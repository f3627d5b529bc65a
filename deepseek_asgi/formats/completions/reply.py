"""A text completion and its chunks, in the shape that OpenAI specifies."""

from typing import ClassVar

from deepseek_asgi.formats.choices import Choice, ChoicesReply
from deepseek_asgi.formats.codec import JSON


class TextChoice(Choice):
    """One completed text. A chunk's piece of it has the same shape as the whole."""

    def take_whole(self, choice: JSON) -> None:
        choice.setdefault("logprobs", None)
        choice.setdefault("text", "")
        self.text += (choice["text"] or "").encode()

    def take_delta(self, choice: JSON) -> None:
        self.take_whole(choice)

    def items(self) -> list[JSON]:
        return [{"role": "assistant", "content": self.text.decode()}]


class TextReply(ChoicesReply):
    """Builds a text completion."""

    id_prefix = "cmpl-"
    whole_object = "text_completion"
    chunk_object = "text_completion"
    choice_type = TextChoice
    empty_choice: ClassVar[JSON] = {"text": "", "logprobs": None}
