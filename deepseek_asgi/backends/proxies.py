"""The proxy that the environment names for a URL, and the hosts that `NO_PROXY` exempts."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies, proxy_bypass

from deepseek_asgi.errors import ConfigurationError

_DEFAULT_PORTS = {"http": 80, "https": 443}
# An IPv6 address needs brackets to have a port, since `::1:80` is itself an address.
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):([0-9]{1,5})")


def proxy_for(base_url: str) -> str | None:
    """Return the URL of the proxy through which to reach a server, or None to go directly."""
    # aiohttp's own `trust_env` would also read `.netrc`, and look all this up for each request.
    url = urlsplit(base_url)
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or _is_exempt(url, proxies.get("no")):
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    if not proxy.startswith(("http://", "https://")):
        raise ConfigurationError(
            f"Only HTTP proxies are supported. Set {url.scheme.upper()}_PROXY to one, "
            f"or add {url.hostname} to NO_PROXY."
        )
    return proxy


def _is_exempt(url: SplitResult, no_proxy: str | None) -> bool:
    if no_proxy is None:
        # The system's settings on macOS and Windows come with their own exceptions.
        return bool(proxy_bypass(url.netloc))
    # urllib's reading of the variable knows no ranges and no bare IPv6 address.
    host = (url.hostname or "").rstrip(".")
    port = url.port or _DEFAULT_PORTS[url.scheme]
    entries = no_proxy.lower().replace(",", " ").split()
    return any(_matches(entry, host, port) for entry in entries)


def _matches(entry: str, host: str, port: int) -> bool:
    """Return whether one entry of `NO_PROXY` covers a host and port. A malformed one does not."""
    with_port = _HOST_AND_PORT.fullmatch(entry)
    if with_port:
        if int(with_port[2]) != port:
            return False
        entry = with_port[1]
    if entry == "*":
        return True
    address = _address(host)
    if address is not None and _is_in_range(address, entry):
        return True
    domain = entry.removeprefix("*.").strip(".")
    if not domain:
        return False
    return host == domain or (address is None and host.endswith(f".{domain}"))


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _is_in_range(address: IPv4Address | IPv6Address, entry: str) -> bool:
    try:
        network = ip_network(entry.replace("[", "").replace("]", ""), strict=False)
    except ValueError:
        return False
    if isinstance(address, IPv6Address) and address.ipv4_mapped and network.version == 4:
        return address.ipv4_mapped in network
    return address in network
