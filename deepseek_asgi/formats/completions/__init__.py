"""Text completions, which are also how editors fill in the middle."""

from typing import ClassVar

from deepseek_asgi.formats import shapes
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.choices import Choice, ChoicesAnswer
from deepseek_asgi.formats.codec import JSON


class TextChoice(Choice):
    def take_whole(self, choice: JSON) -> None:
        choice.setdefault("logprobs", None)
        self.text += (choice.setdefault("text", "") or "").encode()

    def take_delta(self, choice: JSON) -> None:
        self.take_whole(choice)

    def items(self) -> list[JSON]:
        return [{"role": "assistant", "content": self.text.decode()}]


class TextAnswer(ChoicesAnswer):
    id_prefix = "cmpl-"
    whole_object = chunk_object = "text_completion"
    choice_type = TextChoice
    empty_choice: ClassVar[JSON] = {"text": "", "logprobs": None}


class Completions(Format):
    name = "completions"
    path = "/completions"
    shape = shapes.CompletionRequest
    answer_type = TextAnswer
    token_cap_field = "max_tokens"

    def with_defaults(self, request: JSON, defaults: JSON) -> JSON:
        # An alias's other defaults are about chat, and mean nothing here.
        usable = defaults.keys() & {"max_tokens", "temperature", "top_p"}
        return super().with_defaults(request, {field: defaults[field] for field in usable})


COMPLETIONS = Completions()
