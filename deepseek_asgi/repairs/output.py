"""Repairs of output formats: JSON mode and JSON Schema."""

from itertools import takewhile

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, encode
from deepseek_asgi.formats.content import text_of
from deepseek_asgi.formats.limits import MAX_PROMPT_CHARACTERS
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.rule import A_DAY, ASK, rule
from deepseek_asgi.repairs.schemas import TooCostly
from deepseek_asgi.repairs.strict import check_strict_size, is_enforceable
from deepseek_asgi.repairs.tool_schemas import has_strict_tools

_INSTRUCTION_START = "Give your final answer as JSON"
JSON_INSTRUCTION = f"{_INSTRUCTION_START}."
_NAMED_SCHEMA = {"name": "today", "schema": A_DAY}
_WITHOUT_NUL = {"type": "object", "properties": {"path": {"pattern": r"^[^\0]+$"}}}


def with_instruction(draft: Draft, text: str) -> Draft:
    """Add a system message where it stays put as the history grows, so that the cache hits."""
    history = draft.history
    opening = list(takewhile(lambda item: item.get("role") in ("system", "developer"), history))
    instruction = {"role": "system", "content": text}
    return draft.with_history([*opening, instruction, *history[len(opening) :]])


def is_format_instruction(item: JSON) -> bool:
    """Return whether a message is one that these repairs have added."""
    is_system = item.get("role") == "system"
    return is_system and text_of(item.get("content")).startswith(_INSTRUCTION_START)


def schema_param(draft: Draft) -> str:
    """Return the name of the request's field that holds the output schema."""
    return "response_format" if draft.format is CHAT else "text.format.schema"


def _with_answer_schema(draft: Draft, schema: JSON) -> Draft:
    if sloppy_output_schema.name in draft.policy.disabled:
        # That rule is where the schema is otherwise checked.
        draft.schema_checker.output_schema(schema, schema_param(draft), may_repair=False)
    return draft.replace(answer_schema=schema)


@rule(
    "json-schema",
    "Shows the model the schema, validates its answer, and asks again if that doesn't fit.",
    formats=(CHAT,),
    when="response_format",
    example={"response_format": {"type": "json_schema", "json_schema": _NAMED_SCHEMA}},
    refusal="This response_format type is unavailable",
)
def json_schema(draft: Draft) -> Draft:
    wanted = CHAT.output_format(draft.body)
    if wanted.get("type") != "json_schema":
        return draft
    schema = wanted.get("schema") or {}
    instruction = f"{_INSTRUCTION_START} alone, with no code fence or other text."
    if wanted.get("description"):
        instruction += f" Its purpose: {wanted['description']}"
    instruction += f"\nIt must be valid against this JSON Schema:\n{encode(schema).decode()}"
    # JSON mode helps, but it is for objects, and would cost strict tools their strictness.
    if schema.get("type", "object") == "object" and not has_strict_tools(draft):
        draft = draft.edit(response_format={"type": "json_object"})
    else:
        draft = draft.edit(response_format=None)
    return _with_answer_schema(with_instruction(draft, instruction), schema)


@rule(
    "strict-output",
    "Drops `strict` from an output schema that DeepSeek can't enforce, and validates the answer.",
    formats=(RESPONSES,),
    when="text",
    example={"text": {"format": {"type": "json_schema", "strict": True, **_NAMED_SCHEMA}}},
    refusal="Invalid json schema",
)
def strict_output(draft: Draft) -> Draft:
    wanted = RESPONSES.output_format(draft.body)
    given = wanted.get("schema") or {}
    if not wanted.get("strict"):
        return draft
    check_strict_size([given], schema_param(draft))
    if given.get("type") == "object" and is_enforceable(given, may_be_empty=False):
        return draft
    text = {**draft.body["text"], "format": {**wanted, "strict": False}}
    return _with_answer_schema(draft.edit(text=text), given)


@rule(
    "sloppy-output-schema",
    "Validates the answer against a repaired schema, where the given one is not valid JSON Schema.",
)
def sloppy_output_schema(draft: Draft) -> Draft:
    if draft.answer_schema is None:
        return draft
    schema = draft.schema_checker.output_schema(draft.answer_schema, schema_param(draft))
    if schema == draft.answer_schema:
        return draft
    return draft.replace(answer_schema=schema)


@rule(
    "output-pattern",
    "Respells or leaves out a pattern that DeepSeek can't compile in an output schema.",
    formats=(RESPONSES,),
    when="text",
    example={"text": {"format": {"type": "json_schema", "name": "a", "schema": _WITHOUT_NUL}}},
    refusal="Invalid json schema",
)
def output_pattern(draft: Draft) -> Draft:
    wanted = RESPONSES.output_format(draft.body)
    given = wanted.get("schema")
    # DeepSeek compiles no pattern of a strict schema.
    if not given or wanted.get("strict") or b'"pattern' not in encode(given):
        return draft
    try:
        [schema] = draft.schema_checker.tool_schemas([given])
    except TooCostly:
        # It is for DeepSeek to judge, then.
        return draft
    if schema is given:
        return draft
    return draft.edit(text={**draft.body["text"], "format": {**wanted, "schema": schema}})


@rule(
    "json-word",
    'Asks for JSON in a system message, if the conversation\'s opening lacks the word "json".',
    when="response_format text",
    example={"response_format": {"type": "json_object"}},
    refusal="must contain the word 'json'",
)
def json_word(draft: Draft) -> Draft:
    if draft.dialect.output_format(draft.body).get("type") != "json_object":
        return draft
    # Only the opening counts: a later "JSON" would take our message away and spoil the cache.
    opening = draft.history
    if draft.turns:
        opening = opening[: draft.turns[0].start]
    texts = [text_of(item.get("content")) for item in opening if "role" in item]
    if draft.format is RESPONSES:
        texts.append(draft.body.get("instructions") or "")
    if any("json" in text[:MAX_PROMPT_CHARACTERS].lower() for text in texts):
        return draft
    return with_instruction(draft, JSON_INSTRUCTION)


@rule(
    "json-with-prefix",
    "Leaves out JSON mode where the model is to continue a prefix.",
    formats=(CHAT,),
    when="response_format",
    example={
        "messages": [ASK, {"role": "assistant", "content": '{"json":', "prefix": True}],
        "response_format": {"type": "json_object"},
    },
    refusal="should not be used with prefix",
)
def json_with_prefix(draft: Draft) -> Draft:
    is_json = draft.body["response_format"]["type"] == "json_object"
    if is_json and draft.history[-1].get("prefix"):
        return draft.edit(response_format=None)
    return draft
