"""Makes the repairs' policy of the settings, and checks the aliases in them."""

from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.shapes import check_request
from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.settings import Settings

# An alias gives defaults for the model's parameters, and these are none.
_NOT_FOR_ALIASES = frozenset({"messages", "input", "stream", "store", "conversation_id"})


def policy_for(settings: Settings) -> Policy:
    """Return what the owner allows and has switched off."""
    return Policy(
        aliases={name: _alias(name, target) for name, target in settings.aliases.items()},
        disabled=frozenset(settings.disabled_repairs),
        max_choices=settings.max_choices,
        allow_files=settings.allow_files,
        allow_file_ids=settings.allow_file_ids,
        allow_server_tools=settings.allow_server_tools,
        checks_safety=settings.safety_check == "high",
        isolates_callers=settings.isolate_callers,
    )


def _alias(name: str, target: str | JSON) -> JSON:
    """Return an alias's target as the fields of a request, or raise if they are wrong."""
    fields = {"model": target} if isinstance(target, str) else target
    model = fields.get("model")
    if not isinstance(model, str) or not model:
        raise ConfigurationError(
            f'The alias {name!r} needs a model, as in "model": "deepseek-flash".'
        )
    forbidden = fields.keys() & _NOT_FOR_ALIASES
    if forbidden:
        raise ConfigurationError(f"The alias {name!r} can't give a default for {min(forbidden)}.")
    try:
        check_request({"messages": [{"role": "user"}], **fields}, CHAT.request_shape)
    except GatewayError as error:
        raise ConfigurationError(f"The alias {name!r} has a bad default. {error}") from None
    return fields
