"""`Origins`: the sites whose pages may call the gateway."""

import re
from collections.abc import Iterable

from starlette.requests import Request

from deepseek_asgi.errors import ConfigurationError, GatewayError

# A wildcard stands for the subdomains of one site, and never for those of a top-level domain.
_ENTRY = re.compile(r"[a-z][a-z0-9+.-]*://([^/\s*]+|\*\.([\w-]+(\.[\w-]+)+|localhost)(:\d+)?)")
_SUBDOMAINS = r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*"


class Origins:
    """The entries of `allowed_origins`. `may_be_any` says whether `*` is accepted among them."""

    def __init__(self, allowed_origins: Iterable[str], may_be_any: bool) -> None:
        self.entries = sorted({origin.lower().rstrip("/") for origin in allowed_origins})
        for entry in self.entries:
            if not (_ENTRY.fullmatch(entry) or (entry == "*" and may_be_any)):
                raise ConfigurationError(
                    f"{entry!r} in allowed_origins must look like https://app.example.com or "
                    "https://*.example.com. '*' is accepted only where callers need a key."
                )
        patterns = [
            re.escape(entry).replace(r"://\*", "://" + _SUBDOMAINS) for entry in self.entries
        ]
        # With no entries, it matches nothing.
        self.pattern = re.compile("|".join(patterns) or "(?!)")

    def check(self, request: Request) -> None:
        """Raise if the request comes from a page that is neither ours nor an allowed site's."""
        origin = request.headers.get("origin")
        if origin is None or self.pattern.fullmatch(origin.lower()):
            return
        host = request.headers.get("host", "").lower()
        scheme = request.scope.get("scheme", "http")
        # Behind a proxy that ends TLS, our own https pages arrive as http.
        if origin.lower() not in (f"https://{host}", f"{scheme}://{host}"):
            message = (
                "This request comes from another site's page, which is not in allowed_origins."
            )
            raise GatewayError(403, message, code="origin_not_allowed")
