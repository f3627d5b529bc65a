"""What the owner of a public service has DeepSeek do: check safety, and keep callers apart.

These are no rules, since neither a caller nor `disabled_repairs` may switch them off.
"""

from deepseek_asgi.errors import unsupported
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.profiles import FLASH, PRO

_HIGH = {"level": "high"}
# DeepSeek ignores these while it checks.
_IGNORED_FIELDS = ("temperature", "top_p", "stop", "seed")


def asks_for_check(request: JSON) -> bool:
    """Return whether a request has DeepSeek's safety check on."""
    check = request.get("safety_check")
    return isinstance(check, dict) and check.get("level") == "high"


def is_checked(draft: Draft) -> bool:
    """Return whether the owner or the client wants the safety check."""
    return draft.policy.checks_safety or asks_for_check(draft.body)


def with_safety_check(draft: Draft) -> Draft:
    """Turn the check on in a repaired request, or raise if it can't be checked."""
    why = "This gateway has DeepSeek check each request's safety, which it can't do"
    if not draft.format.history_field:
        raise unsupported(f"{why} for text completions. Use chat completions.", None)
    if draft.model == PRO:
        raise unsupported(f"{why} for {PRO}. Use {FLASH}.", "model")
    if draft.body.get("tool_choice") not in (None, "auto", "none"):
        raise unsupported(f'{why} for a forced tool call. Use tool_choice "auto".', "tool_choice")
    changes = [f"ignored-{field}" for field in _IGNORED_FIELDS if draft.body.get(field) is not None]
    if draft.body.get("safety_check") not in (None, _HIGH):
        changes.append("ignored-safety_check")
    return draft.edit(safety_check=_HIGH).with_changes(*changes)


def with_own_user_id(draft: Draft, user_id: str) -> Draft:
    """Replace whatever the client has said of its user, so that it can't pose as another."""
    # On Responses, DeepSeek documents only `user`.
    user = user_id if draft.format is RESPONSES else None
    return draft.edit(user_id=user_id, user=user, safety_identifier=None)
