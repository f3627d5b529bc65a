"""What can be read from the URL of any store's server, without its driver."""

from urllib.parse import parse_qs, unquote, urlsplit


def public_url(url: str) -> str:
    """Return a URL without its user, password and options."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{_without_user(parts.netloc)}{parts.path}"


def network_hosts(url: str) -> list[str]:
    """Return each host that a store's URL names. It may list several, or have `?host=`."""
    parts = urlsplit(url)
    lists = [_without_user(parts.netloc), *parse_qs(parts.query).get("host", ())]
    addresses = [unquote(address) for each in lists for address in each.split(",")]
    # A path is the folder of a Unix socket.
    remote = [address for address in addresses if address and not address.startswith("/")]
    return [urlsplit(f"//{address}").hostname or address for address in remote]


def _without_user(netloc: str) -> str:
    return netloc.rpartition("@")[2]
