"""What kind of server an upstream is, as data."""

from dataclasses import dataclass

FLASH = "deepseek-flash"
PRO = "deepseek-v4-pro"
MAX_OUTPUT_TOKENS = 393_216
MAX_COMPLETION_ROUTE_TOKENS = 4096


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    name: str
    is_deepseek: bool
    # The rules that apply, if it is not DeepSeek.
    rules: frozenset[str] = frozenset()


_ANYWHERE = frozenset({"lone-surrogate", "alias", "several-choices"})

DEEPSEEK = Profile("deepseek", True)
GENERIC = Profile("generic", False, _ANYWHERE | {"ask-for-usage"})
PROMPT = Profile("prompt", False, _ANYWHERE | {"max-completion-tokens"})
