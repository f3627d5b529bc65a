"""The requests whose JSON Schemas cost the most. Many are just under one of the limits.

Each shape is a function that returns the path, the body, and what the upstream is to answer.
Some are refused with a 400, or end in a 502 since their answer doesn't fit.
"""

import json
import random

from deepseek_asgi.repairs.schemas.limits import (
    MAX_DEPTH,
    MAX_MATCH_STEPS,
    MAX_VALUES,
    OUTPUT_BUDGET,
    TOOLS_BUDGET,
)

ASK = [{"role": "user", "content": "Hello"}]
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
ANSWER_BYTES = 1_500_000
VALUES = MAX_VALUES - 100


def chat(tools=(), output=None, answer="{}", strict=False):
    body = {"model": "deepseek-flash", "messages": ASK}
    if tools:
        functions = [
            {"name": f"f{n}", "parameters": each, "strict": strict} for n, each in enumerate(tools)
        ]
        body["tools"] = [{"type": "function", "function": each} for each in functions]
    if output is not None:
        named = {"name": "a", "schema": output}
        body["response_format"] = {"type": "json_schema", "json_schema": named}
    return "/chat/completions", body, answer


def responses(tools=(), output=None, answer="{}"):
    body = {"model": "deepseek-flash", "input": ASK}
    if tools:
        body["tools"] = [
            {"type": "function", "name": f"f{n}", "parameters": each}
            for n, each in enumerate(tools)
        ]
    if output is not None:
        wanted = {"type": "json_schema", "name": "a", "strict": True, "schema": output}
        body["text"] = {"format": wanted}
    return "/responses", body, answer


def with_choices(count, path, body, answer):
    return path, {**body, "n": count}, answer


def holding(schemas, **keywords):
    properties = {f"p{n}": schema for n, schema in enumerate(schemas)}
    return {"type": "object", "properties": properties, **keywords}


def with_patterns(patterns):
    return holding({"type": "string", "pattern": pattern} for pattern in patterns)


def names_and_mistakes(form=r"^\p{L}[\p{L}\p{N}]{%d,100}$", count=100):
    return with_patterns([form % n for n in range(count)] + [f"({n}" for n in range(count)])


def chain(length, link=lambda reference: reference):
    links = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return {"type": "object", "$ref": "#/$defs/d0", "$defs": links | {f"d{length}": {}}}


def doubling(reference):
    return {"allOf": [reference, reference]}


def dynamic_scopes(count):
    def resource(n):
        onward = [{"$ref": f"r{other}"} for other in range(count) if other != n]
        return {"$id": f"r{n}", "$dynamicAnchor": "a", **holding([*onward, {"$dynamicRef": "#a"}])}

    resources = {f"r{n}": resource(n) for n in range(count)}
    return {"$id": "https://example.com/", "type": "object", "$ref": "r0", "$defs": resources}


def nested(depth):
    schema = {"type": "int"}
    for _ in range(depth // 2):
        schema = holding([schema])
    return schema


def repeated(item):
    """Return an array of the item, as long as an answer can be."""
    return "[" + ",".join([item] * min(ANSWER_BYTES // (len(item) + 1), 240_000)) + "]"


def noise(length, letters="ab"):
    return json.dumps("".join(random.Random(0).choices(letters, k=length)), ensure_ascii=False)


def large_numbers(count):
    return [10**30 + n for n in range(count)]


def tree(depth):
    node = {"kind": "k9"}
    for _ in range(depth):
        node = {"child": node, "kind": "k9"}
    return json.dumps(node)


UNION = {
    "anyOf": [
        {"properties": {"child": {"$ref": "#"}, "kind": {"const": f"k{n}"}}} for n in range(10)
    ]
}
RECORD = {
    "type": "object",
    "properties": {
        "id": {"type": "integer"},
        "mail": {"type": "string", "pattern": r"^(?!\.)(?!.*\.\.)[\w.]+@[a-z.]+$"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    },
    "required": ["id", "mail", "note"],
    "additionalProperties": False,
}
RECORDS = {"type": "array", "items": {"$ref": "#/$defs/record"}, "$defs": {"record": RECORD}}
MISTAKE = {"type": "int", "minimum": "1", "maximum": "2", "title": 3}


def light_patterns(count):
    return with_patterns(rf"(\d|[a-j]{n}.)+\S" for n in range(count))


SHAPES = {
    # Patterns.
    "tool-patterns": lambda: chat([names_and_mistakes()]),
    "tool-patterns-responses": lambda: responses([names_and_mistakes()]),
    "tool-patterns-spread": lambda: chat([names_and_mistakes(count=2)] * 500),
    "tool-patterns-oversized": lambda: chat([names_and_mistakes(r"\p{L}{0,2%d}")]),
    "tool-patterns-many": lambda: chat([with_patterns(rf"(\d|{n}.)+" for n in range(8000))]),
    "tool-pattern-huge": lambda: chat([with_patterns([r"\p{L}|" * 500_000])]),
    "tool-pattern-escapes": lambda: chat([with_patterns([r"\cA" * 1000])]),
    "tool-pattern-any-case": lambda: chat([with_patterns(["(?i)" + r"[\u0001-\uffff]" * 5])]),
    "tool-pattern-keys": lambda: chat(
        [holding([], patternProperties={rf"\p{{L}}{{{n}}}": {} for n in range(5000)})]
    ),
    "output-patterns": lambda: chat(
        output=names_and_mistakes(count=60),
        answer=json.dumps({f"p{n}": "é" * 99 for n in range(60)}),
    ),
    "output-patterns-responses": lambda: responses(
        output=names_and_mistakes(count=60) | {"required": []}
    ),
    "output-pattern-heavy": lambda: chat(
        output={"pattern": r"^(?!.*(.)\1{30}).*$"}, answer=noise(20_000)
    ),
    "output-pattern-large-count": lambda: chat(
        output={"pattern": r"a\p{L}{210}[cd]"}, answer=noise(ANSWER_BYTES // 3, "aé")
    ),
    "output-pattern-captures": lambda: chat(
        output={"pattern": r"^(a*)(a*)(a*)\1\2\3b"}, answer=noise(500, "a")
    ),
    "output-pattern-many-classes": lambda: chat(
        output={"pattern": "(?=.)" + "|".join(f"[^{chr(0x4E00 + n)}]x" for n in range(500))},
        answer=noise(50_000),
    ),
    "output-pattern-long-text": lambda: chat(
        output={"pattern": "a.{20}[cd]"}, answer=noise(MAX_MATCH_STEPS // 25)
    ),
    "output-pattern-backtracks": lambda: chat(
        output={"pattern": r"^((?=a)a|a)*\1?b"}, answer=noise(60, "a")
    ),
    "output-pattern-looks-ahead": lambda: chat(
        output={"pattern": "^(?:(?!.*a.{20}[cd]).)*$"}, answer=noise(280)
    ),
    "output-pattern-searches-ahead": lambda: chat(
        output={"pattern": "(?=a.{50}[cd])"}, answer=noise(MAX_MATCH_STEPS // 56)
    ),
    "output-pattern-keys": lambda: chat(
        output={"patternProperties": {f"{n}x": {} for n in range(500)}},
        answer=json.dumps(dict.fromkeys(range(100_000), 0)),
    ),
    # References.
    "tool-chain": lambda: chat([chain(TOOLS_BUDGET // 13)]),
    "tool-chain-too-long": lambda: chat([chain(70_000)]),
    "tool-chain-sloppy": lambda: chat([chain(TOOLS_BUDGET // 18) | {"required": None}]),
    "tool-dynamic-scopes": lambda: chat([dynamic_scopes(60)]),
    "output-chain": lambda: chat(output=chain(OUTPUT_BUDGET // 18)),
    "output-doubling": lambda: chat(output=chain(1000, doubling)),
    "output-doubling-unevaluated": lambda: chat(
        output=chain(1000, lambda each: doubling(each) | {"unevaluatedProperties": False})
    ),
    "output-recursive-union": lambda: chat(output=UNION, answer=tree(200)),
    # Size.
    "tool-mistakes": lambda: chat([holding([MISTAKE] * (TOOLS_BUDGET // 25))]),
    "tool-sloppy": lambda: chat([holding([{"type": "int"}] * 10)] * 1500),
    "tool-values": lambda: chat([holding([{}] * VALUES)]),
    "tool-values-strict": lambda: chat([holding([{"type": "integer"}] * 74_000)], strict=True),
    "tool-values-too-many": lambda: chat([holding([{}] * 450_000)]),
    "tool-required": lambda: chat([holding([], required=[f"n{n}" for n in range(VALUES)] + [1])]),
    "tool-enum": lambda: chat([holding([{"enum": large_numbers(9000)}], **{"$schema": DRAFT_4})]),
    "tool-long-numbers": lambda: chat([holding([{"minimum": 10**399}] * 490)]),
    "tool-deep": lambda: chat([nested(MAX_DEPTH - 2)] * 120),
    "output-required": lambda: chat(output={"required": [f"n{n}" for n in range(VALUES)]}),
    "output-enum": lambda: chat(output={"enum": [[n / 7] for n in range(74_000)]}, answer="[1e-9]"),
    "tools-and-output": lambda: chat([light_patterns(1000)], light_patterns(OUTPUT_BUDGET // 400)),
    "tools-and-output-values": lambda: chat(
        [holding([], required=[*map(str, range(VALUES - 3000)), 1]), light_patterns(1000)],
        holding([], required=[*map(str, range(VALUES)), 1]),
    ),
    "tools-and-output-mistakes": lambda: chat(
        [holding([MISTAKE] * (TOOLS_BUDGET // 25))], holding([MISTAKE] * (OUTPUT_BUDGET // 30))
    ),
    # Answers.
    "answer-records": lambda: chat(
        output=RECORDS, answer=repeated('{"id":1,"mail":"ann@example.com","note":null}')
    ),
    "answer-by-subschemas": lambda: chat(
        output={"items": {"allOf": [{"minimum": 0}] * (OUTPUT_BUDGET // 7)}}, answer=repeated("1")
    ),
    "answer-eight-choices": lambda: with_choices(8, *SHAPES["output-pattern-heavy"]()),
    "answer-unique": lambda: chat(
        output={"uniqueItems": True}, answer=json.dumps(large_numbers(9000))
    ),
    "answer-floats": lambda: chat(
        output={"uniqueItems": True, "items": {"multipleOf": 0.1}},
        answer=json.dumps([n * 1.7e303 for n in range(55_000)]),
    ),
    "answer-wrong": lambda: chat(output={"type": "object"}, answer=repeated("[]")),
    "answer-no-option": lambda: chat(output={"enum": [1, 2]}, answer=repeated("1.5")),
}
