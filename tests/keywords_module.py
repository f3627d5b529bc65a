"""Writes deepseek_asgi/keywords.py from the settings. Run it with `make generated`."""

import subprocess
import sys
from datetime import date
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from deepseek_asgi import settings
from deepseek_asgi.usage import prices
from tests.support.shared import ROOT

MODULE = ROOT / "deepseek_asgi/keywords.py"

HEAD = '''"""The settings as typed keywords, for type checkers and editors.

`make generated` writes this file from `settings.py`. Don't edit it. None counts as unset.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, Literal, Protocol, Required, TypedDict

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider
    from prometheus_client import CollectorRegistry

    from deepseek_asgi.auth import Auth
    from deepseek_asgi.backends.base import Backend
    from deepseek_asgi.gateway import Gateway
    from deepseek_asgi.hooks import After, Before
    from deepseek_asgi.pipeline.failover import Failover
    from deepseek_asgi.state.store import Store
    from deepseek_asgi.usage.hook import OnUsage
    from deepseek_asgi.usage.prices import PriceTable


class ListOfStr(Protocol):
    """A list, tuple or set of strings. A single string doesn't fit, as its `in` takes no object."""

    def __contains__(self, value: object, /) -> bool: ...

    def __iter__(self) -> Iterator[str]: ...
'''
TAIL = '''class MiddlewareKeywords(GatewayKeywords, total=False):
    """The keywords of `DeepSeekMiddleware` and `create_app`."""

    auth: Required["Auth"]
    gateway: "Gateway | None"
'''
# The structs that a setting's value holds. They are given as dicts.
TABLES = {
    settings.Quota: "QuotaDict",
    settings.UpstreamSettings: "UpstreamDict",
    prices.Price: "PriceDict",
    prices.PriceTable: "PriceTableDict",
}
# What a keyword takes beyond what a file or a variable can say.
OBJECTS = {
    "before": "Before",
    "after": "After",
    "on_usage": "OnUsage",
    "registry": "CollectorRegistry",
    "tracer_provider": "TracerProvider",
    "store": "Store",
    "backend": "Backend | Failover",
    "prices": "PriceTable",
}


def accepted(hint):
    """The type of the values that msgspec converts to `hint`, as source code."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return accepted(arguments[0])
    if origin in (Union, UnionType):
        return " | ".join(map(accepted, arguments))
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin is tuple:
        return "ListOfStr" if arguments[0] is str else f"Sequence[{accepted(arguments[0])}]"
    if origin is dict:
        return f"Mapping[str, {accepted(arguments[1])}]"
    names = {NoneType: "None", Any: "Any", date: "date | str", **TABLES}
    return names.get(hint) or hint.__name__


def table(struct):
    lines = [f"class {TABLES[struct]}(TypedDict, total=False):", f'    """{struct.__doc__}"""', ""]
    for field in msgspec.structs.fields(struct):
        hint = accepted(field.type)
        lines.append(f"    {field.name}: {f'Required[{hint}]' if field.required else hint}")
    return "\n".join(lines)


def keywords(name, base, about, hints):
    lines = [f"class {name}({base}, total=False):", f'    """{about}"""', ""]
    for field, hint in hints.items():
        options = [hint.removesuffix(" | None"), OBJECTS.get(field), "None"]
        union = " | ".join(filter(None, options))
        lines.append(f"    {field}: {repr(union) if field in OBJECTS else union}")
    return "\n".join(lines)


def hints_of(struct):
    return {field.name: accepted(field.type) for field in msgspec.structs.fields(struct)}


def source():
    client = hints_of(settings.ClientSettings)
    gateway = dict.fromkeys(OBJECTS, "") | hints_of(settings.Settings)
    gateway = {field: hint for field, hint in gateway.items() if field not in client}
    blocks = [
        HEAD,
        *map(table, TABLES),
        keywords("ClientKeywords", "TypedDict", "The settings of `DeepSeekClient`.", client),
        keywords("GatewayKeywords", "ClientKeywords", "The keywords of `Gateway`.", gateway),
        TAIL,
    ]
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(MODULE)]
    return subprocess.check_output(formatter, input="\n\n\n".join(blocks), text=True)


if __name__ == "__main__":
    MODULE.write_text(source())
