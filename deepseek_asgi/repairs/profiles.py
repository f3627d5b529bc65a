"""Profiles: what each kind of upstream needs and has, as data."""

from dataclasses import dataclass

FLASH = "deepseek-flash"
PRO = "deepseek-v4-pro"
# DeepSeek's own web search.
SEARCH_TOOL = "deepseek_web_search"
CONTEXT_TOKENS = 1_048_576
MAX_OUTPUT_TOKENS = 393_216
MAX_COMPLETION_ROUTE_TOKENS = 4096


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    """One kind of upstream. The defaults describe a server that is just like OpenAI's chat."""

    name: str
    # The repair rules that apply. None stands for all but the `skipped_rules`.
    only_rules: frozenset[str] | None = None
    skipped_rules: frozenset[str] = frozenset()

    # The names of its models. Repairs for another name go by the model that was asked for.
    known_models: frozenset[str] = frozenset()
    # The tools of the Responses format, other than functions, that it understands.
    native_tools: frozenset[str] = frozenset()
    # Whether it lacks audio and documents, and has models that can't see.
    has_limited_media: bool = False
    # Whether it wants the reasoning of earlier tool calls back, so that we have to remember it.
    needs_reasoning_back: bool = False
    # Whether a request can reach the account's files, and tools that the upstream runs.
    has_account_resources: bool = True
    # Whether its responses and their events may lack ids, positions and a true status.
    has_sparse_responses: bool = False
    # Whether its answers get the answer repairs, some of which send the same request again.
    has_answers_repaired: bool = True
    # Whether it acts on `safety_check`, and keeps users apart by `user_id`.
    has_safeguards: bool = False

    # Whether it needs a key, which may then be read from DEEPSEEK_API_KEY.
    needs_deepseek_key: bool = False
    has_beta_routes: bool = False
    has_balance_route: bool = False

    def uses(self, rule_name: str) -> bool:
        """Return whether a repair rule applies to this kind of upstream."""
        if self.only_rules is None:
            return rule_name not in self.skipped_rules
        return rule_name in self.only_rules


_RULES_FOR_MESSAGES = frozenset({"claude-model", "deferred-tools", "lone-search"})
_RULES_FOR_ALL = _RULES_FOR_MESSAGES | {"lone-surrogate", "alias", "several-choices", "tool-shape"}
_RULES_FOR_ALL_SERVERS = frozenset({"agent-message", "foreign-compaction", "reasoning-as-summary"})
_RULES_FOR_OTHER_SERVERS = frozenset(
    {"ask-for-usage", "thinking-off", "message-type", "repeated-summary", "continue-prefix"}
)

DEEPSEEK = Profile(
    "deepseek",
    skipped_rules=_RULES_FOR_OTHER_SERVERS,
    known_models=frozenset(
        {
            FLASH,
            PRO,
            # Retired names, all served as Flash.
            "deepseek-v4-flash",
            "deepseek-v4-flash-vision-exp",
            "deepseek-chat",
            "deepseek-reasoner",
        }
    ),
    native_tools=frozenset({"apply_patch", "tool_search", "web_search", SEARCH_TOOL}),
    has_limited_media=True,
    needs_reasoning_back=True,
    has_safeguards=True,
    needs_deepseek_key=True,
    has_beta_routes=True,
    has_balance_route=True,
)
GENERIC = Profile(
    "generic",
    only_rules=_RULES_FOR_ALL | _RULES_FOR_ALL_SERVERS | _RULES_FOR_OTHER_SERVERS,
    has_sparse_responses=True,
)
PROMPT = Profile(
    "prompt",
    only_rules=_RULES_FOR_ALL
    | {"max-completion-tokens", "forced-search", "ignored-web_search_options"},
    has_account_resources=False,
    # It has no tools, and a thread on its side would hold a repeated question twice.
    has_answers_repaired=False,
)

# What a translator takes: plain functions, and turns in one piece. Once the request is translated,
# it gets the repairs of the real upstream's profile.
TRANSLATOR = Profile(
    "translator",
    only_rules=frozenset(
        {
            "agent-message",
            "foreign-compaction",
            "tool-search",
            "loaded-tools",
            "allowed-tools",
            "tool-namespaces",
            "forced-search",
            "hosted-tools",
            "repeated-tool",
            "custom-tools",
            "refusal-text",
            "part-shape",
            "interleaved-calls",
            "separated-calls",
            "reasoning-restored",
            "reasoning-summary",
            "reasoning-as-summary",
            "encrypted-reasoning",
            "ignored-include",
            "ignored-truncation",
            "ignored-context_management",
            "ignored-max_tool_calls",
            "ignored-reasoning.summary",
            "ignored-reasoning.generate_summary",
            "ignored-reasoning.context",
            "ignored-reasoning.mode",
        }
    ),
)
