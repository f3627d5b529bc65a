"""Names the program that sent a request, from its User-Agent header."""

import re

MAX_NAME_LENGTH = 32

# The first product of the header. SDKs put their language where its version would be.
_PRODUCT = re.compile(
    r"\s*(?P<name>[a-z][a-z0-9._-]*)(?:/(?P<language>python|js|go|java|ruby|php)\b)?", re.ASCII
)
_VERSION_IN_NAME = re.compile(r"[._-]v?[0-9].*")
_BETTER_KNOWN_AS = {
    "claude-cli": "claude-code",
    "asyncopenai": "openai",
    "asyncanthropic": "anthropic",
    "mozilla": "browser",
}


def client_name(user_agent: str) -> str | None:
    """Return a short name without a version, in lowercase ASCII. None if the header has none."""
    product = _PRODUCT.match(user_agent[:MAX_NAME_LENGTH].lower())
    if product is None:
        return None
    name = _VERSION_IN_NAME.sub("", product["name"])
    # Each of Codex's front ends has a name of its own, such as codex_exec and codex_cli_rs.
    if name.startswith(("codex_", "codex-")):
        return "codex"
    name = _BETTER_KNOWN_AS.get(name, name)
    if product["language"]:
        return f"{name}-{product['language']}"
    return name
