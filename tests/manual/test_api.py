"""docs/api.md is true to the code: its names, signatures, methods and fields."""

import dataclasses
import inspect
import re

import pytest

import deepseek_asgi
import deepseek_asgi.testing
from tests.manual.markdown import read

PUBLIC = {
    name: getattr(module, name)
    for module in (deepseek_asgi, deepseek_asgi.testing)
    for name in module.__all__
}
CLASSES = {name for name, value in PUBLIC.items() if inspect.isclass(value)}
STORES = {"MemoryStore", "PostgresStore", "RedisStore", "SQLiteStore"}
# Users only make these and hand them over. Their methods are for the gateway.
OPAQUE = {"Failover", "PromptBackend", "Recorder", "Replay", *STORES}
FOR_THE_PIPELINE = {"GatewayError": {"as_final", "invites_retry", "is_cancellation"}}
ENTRY = re.compile(r"`(await )?([\w.]+)(?:\((.*?)\))?`")


def entries():
    """Yield each entry of the tables' first column: await, name, parameters and fields."""
    for cell in re.findall(r"^\| (`.*?) \|", read("docs/api.md"), re.M):
        head, _, fields = cell.partition("`: ")
        for found in ENTRY.finditer(head + "`"):
            yield bool(found[1]), found[2], found[3], re.findall(r"`(\w+)`", fields)


ENTRIES = {name: (is_awaited, *rest) for is_awaited, name, *rest in entries()}


def parameters_of(function):
    return [each for name, each in inspect.signature(function).parameters.items() if name != "self"]


def members_of(cls):
    names = set(vars(cls))
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    if cls is deepseek_asgi.testing.Simulator:
        names |= set(vars(cls()))
    return {name for name in names if not name.startswith("_")}


def test_it_lists_the_public_names():
    assert {name for name in ENTRIES if "." not in name} == set(PUBLIC)


@pytest.mark.parametrize("name", [name for name, entry in ENTRIES.items() if entry[1] is not None])
def test_the_signature_is_the_real_one(name):
    is_awaited, written, _ = ENTRIES[name]
    owner, _, method = name.partition(".")
    real = getattr(PUBLIC[owner], method) if method else PUBLIC[owner]
    assert is_awaited == inspect.iscoroutinefunction(real)
    shown = parameters_of(eval(f"lambda {written}: None"))
    for ours, theirs in zip(shown, parameters_of(real), strict=True):
        assert (ours.name, ours.kind) == (theirs.name, theirs.kind)
        if ours.default is ...:
            assert theirs.default is not theirs.empty
        else:
            assert ours.default == theirs.default


@pytest.mark.parametrize("name", sorted(CLASSES - OPAQUE))
def test_the_methods_and_fields_are_the_real_ones(name):
    _, written, fields = ENTRIES[name]
    real = members_of(PUBLIC[name]) - FOR_THE_PIPELINE.get(name, set())
    methods = {each.partition(".")[2] for each in ENTRIES if each.startswith(f"{name}.")}
    arguments = inspect.signature(eval(f"lambda {written or ''}: None")).parameters
    # A method may share its name with an argument, as `DeepSeekClient.models` does.
    assert {*fields, *methods} == real - (set(arguments) - methods)
