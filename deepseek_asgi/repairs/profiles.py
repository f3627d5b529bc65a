"""What kind of server an upstream is, as data."""

from dataclasses import dataclass

FLASH = "deepseek-flash"
PRO = "deepseek-v4-pro"
MAX_OUTPUT_TOKENS = 393_216
MAX_COMPLETION_ROUTE_TOKENS = 4096


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    rules: frozenset[str] | None = None
    """The rules that apply. None stands for all of those that are about DeepSeek's service."""

    @property
    def is_deepseek(self) -> bool:
        return self.rules is None


_ANYWHERE = frozenset({"lone-surrogate", "alias", "several-choices"})

DEEPSEEK = Profile("deepseek")
GENERIC = Profile("generic", _ANYWHERE | {"ask-for-usage"})
PROMPT = Profile("prompt", _ANYWHERE | {"max-completion-tokens"})
