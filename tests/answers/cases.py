"""Answers that need a repair, and look-alikes that must be left alone. The labels are a model's."""

import json
from typing import NamedTuple

from deepseek_asgi.testing import Reply, ToolCall
from tests.support.samples import assistant, calling, result, tool, user


def _object(*required, **properties):
    properties = {
        name: {"type": kind} if isinstance(kind, str) else kind for name, kind in properties.items()
    }
    return {"type": "object", "properties": properties, "required": list(required)}


WORDS = {"type": "array", "items": {"type": "string"}}
TOOLS = [
    tool("read", _object("path", path="string", limit="integer")),
    tool("run", _object("words", words=WORDS, env=_object(names=WORDS))),
    tool("relay", _object("arguments", arguments="object")),
    tool("now", _object()),
    tool("find", _object(name={"anyOf": [{"type": "string"}, {"type": "null"}]})),
    tool("dial", _object(code={"type": "string", "anyOf": [{"minLength": 3}, {"const": "0"}]})),
]


def markup(*invocations, marker="｜DSML｜ ", wrapper="calls"):
    """DSML for calls, each a name and its arguments."""
    lines = []
    for name, arguments in invocations:
        lines.append(f'<{marker}invoke name="{name}">')
        for key, value in arguments.items():
            is_string = isinstance(value, str)
            opener = f'<{marker}parameter name="{key}" string="{str(is_string).lower()}">'
            lines.append(f"{opener}{value if is_string else json.dumps(value)}</{marker}parameter>")
        lines.append(f"</{marker}invoke>")
    if wrapper:
        lines = [f"<{marker}{wrapper}>", *lines, f"</{marker}{wrapper}>"]
    return "\n".join(lines)


READ = ("read", {"path": "a.txt", "limit": 3})
RUN = ("run", {"words": ["ls", "-l"]})
LEAK = markup(READ)
CLOSERS = "</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>"
BROKEN = markup(("read", {"limit": 3}))
AFTER_A_RESULT = [user(), calling("a"), result("a")]


class Case(NamedTuple):
    """What the upstream says, and what the client is to get."""

    said: Reply
    text: str = ""
    calls: tuple = ()
    changes: str = ""
    request: dict | None = None
    reasoning: str = "Simulated reasoning."


def native(name, arguments, text=""):
    return Reply(text, tool_calls=[ToolCall(name, arguments, "call_1")])


def recovered(said, *calls, text="", changes="markup-call"):
    return Case(Reply(said), text, calls, changes)


def left_alone(said, **request):
    return Case(Reply(said), said, request=request)


def unwrapped(name, given, meant):
    return Case(native(name, given), calls=((name, meant),), changes="arguments-unwrapped")


def as_given(name, arguments):
    return Case(native(name, arguments), calls=((name, arguments),))


def page_with(text):
    return [user(), calling("a"), result("a", f"The page says: {text} Thanks.")]


MARKERS = ["｜DSML｜", "｜｜DSML｜｜ ", "‖DSML‖", "|DSML|", "||DSML||", " | DSML | ", ""]
USABLE = {
    **{f"marker {each!r}": recovered(markup(READ, marker=each), READ) for each in MARKERS},
    **{
        f"wrapper {each!r}": recovered(markup(READ, wrapper=each), READ)
        for each in ("tool_calls", "function_calls", "toolcalls", "")
    },
    "a wrapper with no name": recovered(f"<｜DSML｜>\n{markup(READ, wrapper='')}", READ),
    "two calls": recovered(markup(READ, RUN), READ, RUN),
    "two blocks": recovered(f"{LEAK}\n\n{markup(RUN)}", READ, RUN),
    "the same call twice": recovered(markup(READ, READ), READ, READ),
    **{
        f"straight after {each!r}": recovered(each + LEAK, READ, text=each)
        for each in ("Reading `a.txt`", "Reading (again)", "**Reading**", "好的，", "On it 👍")
    },
    "after a word about examples": recovered(
        f"I'll read an example file:\n{LEAK}", READ, text="I'll read an example file:\n"
    ),
    **{
        f"announced by {each!r}": recovered(f"{each}\n\n{LEAK}", READ, text=f"{each}\n\n")
        for each in (
            "Let me see what the config looks like.",
            "It failed. Let me check what the file looks like:",
            "I'll read one of the tests as an example.",
            "Examples are in the docs folder.",
            "I won't run the tests. I'll read the file.",
            "I would like to read it.",
            "好的。我先看一下示例。",
            "让我运行这个示例：",
        )
    },
    "announced, with text after it": recovered(
        f"I'll read it:\n{LEAK}\nOne moment.", READ, text="I'll read it:\n\nOne moment."
    ),
    "two that are each announced": recovered(
        f"First I'll read:\n{LEAK}\nThen I'll run:\n{markup(RUN)}",
        READ,
        RUN,
        text="First I'll read:\n\nThen I'll run:\n",
    ),
    "after an example": recovered(
        f"Like so:\n{markup(RUN)}\nNow I'll read.\n\n{LEAK}",
        READ,
        text=f"Like so:\n{markup(RUN)}\nNow I'll read.\n\n",
    ),
    "no marker, in `tool_call`": recovered(markup(READ, marker="", wrapper="tool_call"), READ),
    "another value than a page has": Case(
        Reply(markup(("read", {"path": "甲"}))),
        calls=(("read", {"path": "甲"}),),
        changes="markup-call",
        request={"messages": page_with(markup(("read", {"path": "乙"})))},
    ),
    "after text": recovered(f"I'll look.\n\n{LEAK}", READ, text="I'll look.\n\n"),
    "after a colon": recovered(f"I'll look:\n{LEAK}", READ, text="I'll look:\n"),
    "straight after text": recovered(f"我看看。{LEAK}", READ, text="我看看。"),
    "after code": recovered(f"```\na < b\n```\n{LEAK}", READ, text="```\na < b\n```\n"),
    "after a quoted tag": recovered(
        f"The <invoke> tag calls.\n\n{LEAK}", READ, text="The <invoke> tag calls.\n\n"
    ),
    "with the last token": recovered(LEAK + "<｜end▁of▁sentence｜>", READ),
    "with Windows line ends": recovered(LEAK.replace("\n", "\r\n"), READ),
    "no arguments": recovered(markup(("now", {})), ("now", {})),
    "types from the schema": recovered(
        '<invoke name="read"><parameter name="path">7</parameter>'
        "<parameter name='limit'>3</parameter></invoke>",
        ("read", {"path": "7", "limit": 3}),
    ),
    "an optional string": recovered(
        '<invoke name="find"><parameter name="name">123</parameter></invoke>',
        ("find", {"name": "123"}),
    ),
    "a string with alternatives": recovered(
        '<invoke name="dial"><parameter name="code">123</parameter></invoke>',
        ("dial", {"code": "123"}),
    ),
    "a value is raw text": recovered(
        markup(("read", {"path": ' a<b&"c\n```'})), ("read", {"path": ' a<b&"c\n```'})
    ),
    "markup in a value is data": recovered(
        markup(("read", {"path": markup(RUN)})), ("read", {"path": markup(RUN)})
    ),
    "one parameter holds all": recovered(markup(("read", {"arguments": READ[1]})), READ),
    "one parameter holds all that is optional": recovered(
        markup(("now", {"arguments": '{"zone": "UTC"}'})), ("now", {"zone": "UTC"})
    ),
    "a parameter that is named `arguments`": recovered(
        markup(("relay", {"arguments": {"a": 1}})), ("relay", {"arguments": {"a": 1}})
    ),
    "wrapped within markup": recovered(
        markup(("read", {"input": READ[1]})), READ, changes="arguments-unwrapped markup-call"
    ),
    "beside another call": Case(native(*RUN, text=LEAK), "", (RUN, READ), "markup-call"),
    "a copy of a real call": Case(native(*READ, text=LEAK), "", (READ,), "markup-call"),
    "broken beside a real call": Case(native(*READ, text=BROKEN), "", (READ,), "markup-unusable"),
    "closers after text": Case(Reply("Seven.\n" + CLOSERS), "Seven.\n", changes="markup-residue"),
    "closers without a marker": Case(
        Reply("Seven.\n</parameter>\n</invoke>"), "Seven.\n", changes="markup-residue"
    ),
    "a closer straight after code": Case(
        Reply("See `a`</｜DSML｜parameter>"), "See `a`", changes="markup-residue"
    ),
    "a closer between sentences": Case(
        Reply("Done.</｜DSML｜ parameter> Next."), "Done. Next.", changes="markup-residue"
    ),
    "the last token as text": Case(
        Reply("Done.<｜end▁of▁sentence｜>"), "Done.", changes="markup-residue"
    ),
    "closers before text": Case(Reply(CLOSERS + "Seven."), "Seven.", changes="markup-residue"),
    "closers in reasoning": Case(
        Reply("Seven.", reasoning="Count.\n" + CLOSERS),
        "Seven.",
        changes="markup-residue",
        reasoning="Count.\n",
    ),
    "closers after arguments": Case(
        native("read", json.dumps(READ[1]) + CLOSERS), calls=(READ,), changes="markup-residue"
    ),
    "closers after a value": Case(
        native("read", {"path": "a.txt" + CLOSERS, "limit": 3}),
        calls=(READ,),
        changes="markup-residue",
    ),
    "markup that the cap cut": Case(
        Reply("Looking.\n" + LEAK[:70], finish_reason="length"),
        "Looking.\n",
        changes="markup-unusable",
    ),
    "empty arguments": Case(native("now", ""), calls=(("now", {}),), changes="arguments-empty"),
    "in arguments": unwrapped("read", {"arguments": READ[1]}, READ[1]),
    "in input, as a string": unwrapped("read", {"input": json.dumps(READ[1])}, READ[1]),
    "wrapped twice": unwrapped("read", {"arguments": {"arguments": READ[1]}}, READ[1]),
    "encoded twice": unwrapped("read", json.dumps(json.dumps(READ[1])), READ[1]),
    "an array as a string": unwrapped("run", {"words": '["ls", "-l"]'}, RUN[1]),
    "wrapped, with a deep string": unwrapped(
        "run",
        {"input": {"words": "[]", "env": {"names": '["A"]'}}},
        {"words": [], "env": {"names": ["A"]}},
    ),
    # Look-alikes.
    "a tool that takes `arguments`": as_given("relay", {"arguments": {"arguments": {}}}),
    "a tool that takes anything": as_given("now", {"input": {"zone": "UTC"}}),
    "wrong even unwrapped": as_given("read", {"arguments": {"path": 7}}),
    "a string that is meant": as_given("read", {"path": '["a"]'}),
    "an undeclared tool": as_given("other", {"arguments": {"path": "a"}}),
    "markup as a value": as_given("read", {"path": LEAK}),
    "a closer as a word of a value": as_given("read", {"path": "End with </｜DSML｜parameter>"}),
    "blanks before a call": Case(native(*READ, text="\n\n"), "\n\n", (READ,)),
    "blanks before text": left_alone("\n\n  Seven."),
    "comparisons and HTML": left_alone("a < b <c> <| x </p> <input> <calls for help <"),
    "other XML": left_alone('<invoke name="build">\n<parameter name="a">1</parameter>\n</invoke>'),
    "a code block": left_alone(f"```xml\n{LEAK}\n```"),
    "an open code block": left_alone(f"1. Write\n   ~~~\n{LEAK}"),
    "a code block within another": left_alone(f"````md\n```\n{LEAK}\n```\n````"),
    "indented code": left_alone("So:\n\n" + "\n".join(f"    {x}" for x in LEAK.split("\n"))),
    "a quotation": left_alone("\n".join(f"> {line}" for line in LEAK.split("\n"))),
    "inline code": left_alone(f"Send `{markup(('now', {}))}`"),
    "a sentence": left_alone(f"You would write {LEAK} to read it."),
    "a sentence that it ends": left_alone(f"You would write {LEAK}"),
    "a sentence that it begins": left_alone(f"{LEAK} is how a call looks."),
    "an example": left_alone(f"It looks like this:\n\n{LEAK}\n\nNothing was read."),
    **{
        f"an example after {each!r}": left_alone(f"{each}\n\n{LEAK}")
        for each in (
            "For example:",
            "It would look like this.",
            "## Example",
            "Example 2: reading a file",
            "**示例：**",
            "Let me show you what a call looks like:",
            "I'll give an example.",
            "The format is as follows:",
            "I won't run this, since it may do harm:",
            "I will not run it.",
            "I would run the following.",
            "Here is the call I would make. Shall I go ahead?",
        )
    },
    "an example under a heading": left_alone(f"## Reading\n\n{LEAK}\n\nThat reads it."),
    "a walk through the format": left_alone(f"Let me take it apart:\n{LEAK}\nThat is a call."),
    "two examples": left_alone(f"To read:\n{LEAK}\n\nTo run:\n{markup(RUN)}"),
    "in quotes": left_alone(f'It wrote "{LEAK}'),
    "the end of a quotation": left_alone(f"> It wrote this. {markup(('now', {}))}"),
    "the closers of other XML": left_alone('<parameter name="a">1</parameter>\n</calls>\nSo.'),
    "calls as the prompt asks for them": left_alone(
        markup(("build", {}), marker=""), messages=[user('Call with <invoke name="TOOL">.')]
    ),
    "a tag that a capital follows": left_alone("<｜DSML｜tool_calls> Opens the calls."),
    "a tag that is named": left_alone('<｜DSML｜invoke name="read"> opens a call.'),
    "a closer that is named": left_alone("It ends with </｜DSML｜invoke>"),
    "an echo of the user": left_alone(LEAK, messages=[user(f"Repeat:\n{LEAK}")]),
    "an echo of a page": left_alone(LEAK, messages=page_with(markup(READ, marker="|DSML|"))),
    "an echo of escaped JSON": left_alone(LEAK, messages=page_with(json.dumps(LEAK))),
    "an echo of escaped HTML": left_alone(LEAK, messages=page_with(LEAK.replace("<", "&lt;"))),
    "an echo in another order": left_alone(
        LEAK, messages=page_with(markup(("read", {"limit": 3, "path": "a.txt"})))
    ),
    "an echo with added attributes": left_alone(
        LEAK, messages=page_with(LEAK.replace(' string="true"', ""))
    ),
    "an echo of escaped Chinese": left_alone(
        markup(("read", {"path": "甲é"})),
        messages=page_with(json.dumps(markup(("read", {"path": "甲é"})))),
    ),
    "no tools": left_alone(LEAK, tools=[]),
    "a call that is weighed": Case(Reply("No.", reasoning=LEAK), "No.", reasoning=LEAK),
    "only reasoning, cut by the cap": Case(Reply(finish_reason="length")),
}

JSON_MODE = {"response_format": {"type": "json_object"}, "messages": [user("As JSON.")]}
UNUSABLE = {
    "a required argument is missing": Case(Reply(BROKEN), changes="markup-unusable"),
    "an undeclared tool": Case(Reply(markup(("erase", {}))), changes="markup-unusable"),
    "an undeclared tool, with no marker": Case(
        Reply(markup(("erase", {}), marker="")), changes="markup-unusable"
    ),
    "an earlier leak is imitated": Case(
        Reply(LEAK),
        changes="markup-imitated",
        request={"messages": [user(), assistant(LEAK), user("Try again.")]},
    ),
    "one of two is broken": Case(Reply(markup(RUN, ("read", {}))), changes="markup-unusable"),
    "never closed": Case(Reply(LEAK[: LEAK.index("</｜DSML｜ invoke")]), changes="markup-unusable"),
    "a parameter is not closed": Case(
        Reply(LEAK.replace("</｜DSML｜ parameter>", "", 1)), changes="markup-unusable"
    ),
    "a value that is not JSON": Case(
        Reply(LEAK.replace(">3<", ">three<")), changes="markup-unusable"
    ),
    "an empty wrapper": Case(Reply(markup()), changes="markup-unusable"),
    "JSON in a wrapper": Case(
        Reply('<｜DSML｜calls>\n{"name": "now"}\n</｜DSML｜calls>'), changes="markup-unusable"
    ),
    "only closers": Case(Reply(CLOSERS), changes="markup-residue markup-unusable"),
    "no tool may be called": Case(
        Reply(LEAK), changes="markup-unusable", request={"tool_choice": "none"}
    ),
    "tools are gone": Case(
        Reply(LEAK), changes="markup-unusable", request={"tools": [], "messages": AFTER_A_RESULT}
    ),
    "arguments that aren't JSON": Case(native("read", '{"path": "a'), changes="arguments-invalid"),
    "no arguments where some are required": Case(native("read", ""), changes="arguments-invalid"),
    "one call of two isn't JSON": Case(
        Reply(tool_calls=[ToolCall(*RUN), ToolCall("read", "{path}")]), changes="arguments-invalid"
    ),
    "blank JSON": Case(Reply("  \n "), changes="blank-json", request=JSON_MODE),
    "nothing": Case(Reply(reasoning=""), changes="empty-answer"),
    "only blanks": Case(Reply("\n\n"), changes="empty-answer", request={"tools": []}),
    "only reasoning": Case(Reply(), changes="empty-answer"),
    "a call in reasoning": Case(Reply(reasoning=LEAK), changes="empty-answer"),
}


def chat_request(case):
    request = {"messages": [user()], "tools": TOOLS, **(case.request or {})}
    return {field: value for field, value in request.items() if value}


def responses_request(case):
    request = chat_request(case)
    items = []
    for message in request.pop("messages"):
        if message["role"] == "tool":
            place = {"type": "function_call_output", "call_id": message["tool_call_id"]}
            items.append({**place, "output": message["content"]})
        elif message["content"]:
            items.append(message)
        for call in message.get("tool_calls", ()):
            items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    if "tools" in request:
        request["tools"] = [{"type": "function", **each["function"]} for each in request["tools"]]
    if "response_format" in request:
        request["text"] = {"format": request.pop("response_format")}
    return {"input": items, **request}
