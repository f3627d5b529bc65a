"""Where an upstream is, and how to get in."""

import os
import re
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from deepseek_asgi.errors import ConfigurationError
from deepseek_asgi.repairs.profiles import Profile

DEEPSEEK_URL = "https://api.deepseek.com"


class Endpoint:
    def __init__(self, api_key: str | None, base_url: str | None, profile: Profile) -> None:
        # DeepSeek's key must not go to some other server just because it was in the environment.
        if api_key is None and (profile.is_deepseek or not base_url):
            api_key = os.environ.get("DEEPSEEK_API_KEY")
        self.api_key = (api_key or "").strip()
        given = (base_url or os.environ.get("DEEPSEEK_BASE_URL") or DEEPSEEK_URL).strip()
        self.base_url = _checked(given).rstrip("/")
        root = self.base_url.removesuffix("/v1").removesuffix("/beta")
        _check_key(self.api_key, is_needed=profile.is_deepseek or root == DEEPSEEK_URL)
        if root == DEEPSEEK_URL:
            self._plain, self._beta = root, f"{root}/beta"
        elif profile.is_deepseek:
            # A relay in front of DeepSeek may serve nothing but `/v1`.
            self._plain, self._beta = self.base_url.removesuffix("/beta"), f"{root}/beta"
        else:
            has_version = re.search(r"/v\d", urlsplit(self.base_url).path)
            self._plain = self._beta = self.base_url if has_version else f"{root}/v1"
        self.proxy = _proxy_for(root)

    def url(self, path: str, beta: bool) -> str:
        return (self._beta if beta or path == "/completions" else self._plain) + path


def _checked(base_url: str) -> str:
    try:
        url = urlsplit(base_url)
        is_plain = (
            url.hostname and url.port != 0 and not (url.username or url.query or url.fragment)
        )
    except ValueError:
        is_plain = False
    if not is_plain or url.scheme not in ("http", "https"):
        raise ConfigurationError(
            f"base_url (DEEPSEEK_BASE_URL) must look like {DEEPSEEK_URL}: "
            "http or https and a host, with no password or query."
        )
    return base_url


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


def _proxy_for(base_url: str) -> str | None:
    # aiohttp's own `trust_env` would also read `.netrc`, and look all this up for each request.
    url, proxies = urlsplit(base_url), getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.startswith(("http://", "https://")):
        raise ConfigurationError(
            f"Only HTTP proxies are supported. Set {url.scheme.upper()}_PROXY to one, "
            f"or add {url.hostname} to NO_PROXY."
        )
    return proxy
