"""An upstream's address, key and proxy."""

import os
import re
from urllib.parse import urlsplit

from deepseek_asgi.backends.proxies import proxy_for
from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.repairs.profiles import Profile

DEEPSEEK_URL = "https://api.deepseek.com"


class Endpoint:
    """Where requests go. What is not given comes from the environment."""

    def __init__(self, api_key: str | None, base_url: str | None, profile: Profile) -> None:
        # DeepSeek's key must not go to some other server just because it was in the environment.
        if api_key is None and (profile.needs_deepseek_key or not base_url):
            api_key = os.environ.get("DEEPSEEK_API_KEY")
        self.api_key = (api_key or "").strip()
        base_url = (base_url or os.environ.get("DEEPSEEK_BASE_URL") or DEEPSEEK_URL).strip()
        _check_url(base_url)
        self.base_url = base_url.rstrip("/")

        root = self.base_url.removesuffix("/v1").removesuffix("/beta")
        _check_key(self.api_key, is_needed=profile.needs_deepseek_key or root == DEEPSEEK_URL)
        self._beta_url = f"{root}/beta"
        if root == DEEPSEEK_URL:
            self._url = root
        elif profile.has_beta_routes:
            # A relay in front of DeepSeek may serve nothing but `/v1`.
            self._url = self.base_url.removesuffix("/beta")
        elif re.search(r"/v\d", urlsplit(self.base_url).path):
            self._url = self._beta_url = self.base_url
        else:
            self._url = self._beta_url = f"{root}/v1"
        self.proxy = proxy_for(root)

    def url(self, path: str, beta: bool) -> str:
        """Return a route's URL. DeepSeek has text completions only under `/beta`."""
        if beta or path == "/completions":
            return self._beta_url + path
        return self._url + path


def _check_url(base_url: str) -> None:
    try:
        url = urlsplit(base_url)
        has_host = url.scheme in ("http", "https") and url.hostname and url.port != 0
        is_valid = has_host and not (url.username or url.query or url.fragment)
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ConfigurationError(
            f"base_url (DEEPSEEK_BASE_URL) must look like {DEEPSEEK_URL}: "
            "http or https and a host, with no password or query."
        )


def _check_key(api_key: str, is_needed: bool) -> None:
    if is_needed and not api_key:
        raise ConfigurationError(
            "There is no DeepSeek API key: set DEEPSEEK_API_KEY or pass api_key=. "
            "To try things without one, run `deepseek-asgi serve --offline`."
        )
    if not re.fullmatch(r"[!-~]*", api_key):
        raise ConfigurationError(
            "api_key (DEEPSEEK_API_KEY) has a space or a character that no key has. Copy it again."
        )
