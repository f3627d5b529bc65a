"""Conversations that Anthropic's clients could have."""

from hypothesis import strategies as st

from tests.messages.asking import PRO, result, text, use
from tests.repairs.strategies import fields, one_of

FLASH = "deepseek-flash"
BILLING_LINE = "x-anthropic-billing-header: cc_version=2.1; cch=1f;"

words = one_of(["a", "Bolts left?", "七 😀", ' "b" \\ \n', "<c>\n\nd", "json"])
_cached = {"cache_control": {"type": "ephemeral"}}
_texts = fields({"type": "text", "text": words}, **_cached)
_image_sources = one_of(
    [
        {"type": "url", "url": "https://images.example/a.png"},
        {"type": "base64", "media_type": "image/png", "data": "AAAA"},
        {"type": "base64", "media_type": "image/jpeg", "data": "BBBB"},
    ]
)
_images = fields({"type": "image", "source": _image_sources})
_thoughts = fields({"type": "thinking", "thinking": words, "signature": "signed"})
_inputs = st.dictionaries(
    one_of(["part", "é", "count"]),
    words | one_of([None, True, -1, 1.5, 1e20, 2**53 + 1, [], [1, "二"], {"b": {}, "a": None}]),
    max_size=2,
)
# No number here has an exponent: we announce a loaded tool with 1e20 where DeepSeek has 1e+20.
_schemas = one_of(
    [
        {"type": "object"},
        {"type": "object", "properties": {}},
        {
            "required": ["part"],
            "type": "object",
            "properties": {
                "part": {"type": "string", "description": '名, or "id": 7'},
                "count": {"type": "number", "minimum": 0.5, "maximum": 1e6, "default": 1},
            },
        },
    ]
)

# Blocks that DeepSeek's own Messages format refuses or leaves unread, and empty texts.
_document_sources = fields({"type": "text", "media_type": "text/plain", "data": words}) | fields(
    {"type": "content", "content": words | st.lists(_texts, max_size=2)}
)
_further_blocks = st.one_of(
    fields({"type": "document", "source": _document_sources}, title=words, context=words),
    fields(
        {"type": "search_result", "source": "s", "title": words, "content": [text("Found.")]},
        citations={"enabled": True},
    ),
    st.just(text("")),
)
_unknown_blocks = st.just({"type": "hologram", "text": 7})
# No compaction is among them, since it is meant to replace the history before it.
_further_assistant_blocks = _unknown_blocks | one_of(
    [
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
        text(""),
    ]
)


def _tools(name, **more):
    always = {"name": name, "input_schema": _schemas, **more}
    return fields(always, description=words, **_cached)


@st.composite
def _settings(draw, choice, is_plain):
    """Draw all of a request but its messages."""
    thinking = one_of(
        [{"type": "disabled"}, {"type": "adaptive"}, {"type": "enabled", "budget_tokens": 1024}]
    )
    request = draw(
        fields(
            {"model": one_of([FLASH, PRO]), "max_tokens": one_of([2048, 32_000])},
            thinking=thinking,
            output_config=fields(effort=one_of(["low", "medium", "high", "xhigh", "max"])),
            stop_sequences=st.lists(words, max_size=2),
            temperature=one_of([0, 0.5, 1]),
            top_p=one_of([0.5, 1]),
            stream=st.booleans(),
        )
    )
    # Of a system prompt that is only the billing line, DeepSeek's own format leaves an empty one.
    blocks = draw(st.lists(_texts, min_size=int(is_plain), max_size=2))
    system = draw(one_of([[text(BILLING_LINE)], []])) + blocks
    request |= draw(one_of([{"system": system}, {"system": system}, {"system": draw(words)}, {}]))
    if choice == "auto" and draw(one_of([False, False, False, True])):
        return request
    # DeepSeek's own format takes `any` for `auto`. With one tool, it can be told the name instead.
    tools = [draw(_tools("stock"))]
    if not (is_plain and choice == "any"):
        tools += draw(st.lists(_tools("clock"), max_size=1))
        for name in draw(one_of([["order"], ["order", "mcp__notes__save", "weigh"], []])):
            tools.append(draw(_tools(name, defer_loading=True)))
    request["tools"] = draw(st.permutations(tools))
    if choice != "auto" or draw(st.booleans()):
        wanted = {"type": choice, "name": "stock"} if choice == "tool" else {"type": choice}
        request["tool_choice"] = draw(fields(wanted, disable_parallel_tool_use=st.booleans()))
    return request


def thinks(request):
    return request.get("thinking", {"type": "disabled"})["type"] != "disabled"


class _Dialogue:
    """Draws messages, one after another, that fit the settings and each other."""

    def __init__(self, draw, settings, is_plain):
        self.messages = []
        self._draw = draw
        self._is_plain = is_plain
        self._thinks = thinks(settings)
        tools = settings.get("tools", ())
        self._callable = [tool["name"] for tool in tools if not tool.get("defer_loading")]
        self._deferred = [tool["name"] for tool in tools if tool.get("defer_loading")]
        # Pro reads no images.
        self._readable = _texts if settings["model"] == PRO else _texts | _images
        if not is_plain:
            self._readable |= _further_blocks

    def add_user_turn(self, call_ids):
        results = [self._result(each) for each in self._draw(st.permutations(call_ids))]
        own = self._draw(st.lists(self._readable, min_size=0 if results else 1, max_size=2))
        self._add("user", self._in_any_order(results + own))
        for role in self._draw(st.lists(one_of(["system", "user"]), max_size=2)):
            if role == "system":
                self.add_system_message()
            else:
                self._add("user", [self._draw(self._readable)])

    def add_system_message(self):
        additions = [
            {"type": "tool_addition", "tool": {"type": "tool_reference", "name": name}}
            for name in self._load()
        ]
        texts = self._draw(st.lists(_texts, min_size=0 if additions else 1, max_size=2))
        self._add("system", self._draw(st.permutations(texts + additions)))

    def add_assistant_turn(self):
        """Return the ids of its calls."""
        names = self._draw(st.lists(one_of(self._callable), max_size=3)) if self._callable else []
        ids = [f"toolu_{len(self.messages)}_{number}" for number in range(len(names))]
        calls = [use(*call, **self._draw(_inputs)) for call in zip(ids, names, strict=True)]
        said = _texts if self._is_plain else _texts | _further_assistant_blocks
        texts = self._draw(st.lists(said, min_size=0 if calls else 1, max_size=2))
        # DeepSeek refuses a history that has lost its thinking.
        fewest = int(self._thinks and self._is_plain)
        thoughts = self._draw(st.lists(_thoughts, min_size=fewest, max_size=2))
        blocks = self._in_any_order(thoughts + texts + calls)
        # Anthropic takes consecutive messages for one turn, and DeepSeek's own format doesn't.
        if not self._is_plain and len(blocks) > 1 and self._draw(st.booleans()):
            self._add("assistant", [blocks.pop(0)])
        self._add("assistant", blocks)
        return ids

    def _result(self, call_id):
        references = [{"type": "tool_reference", "tool_name": name} for name in self._load()]
        readable = self._readable if self._is_plain else self._readable | _unknown_blocks
        blocks = self._draw(st.lists(readable, max_size=2)) + references
        block = result(call_id, self._content(self._draw(st.permutations(blocks))))
        if not blocks and self._draw(st.booleans()):
            del block["content"]
        # DeepSeek's own format doesn't show the model that a call failed.
        is_error = st.just(False) if self._is_plain else st.booleans()
        return block | self._draw(fields(is_error=is_error))

    def _load(self):
        """Return the names of some deferred tools, which may be called from now on."""
        if not self._deferred:
            return []
        names = self._draw(st.lists(one_of(self._deferred), max_size=2, unique=True))
        self._callable += names
        if self._is_plain:
            # DeepSeek's own format announces a tool at each reference, and we only at the first.
            self._deferred = [name for name in self._deferred if name not in names]
        return names

    def _in_any_order(self, blocks):
        # DeepSeek wants calls last in their message, and results first in theirs.
        return blocks if self._is_plain else list(self._draw(st.permutations(blocks)))

    def _content(self, blocks):
        is_one_text = len(blocks) == 1 and blocks[0]["type"] == "text"
        return blocks[0]["text"] if is_one_text and self._draw(st.booleans()) else blocks

    def _add(self, role, blocks):
        self.messages.append({"role": role, "content": self._content(blocks)})


@st.composite
def conversations(draw, choice, is_plain):
    """Draw the successive requests of one conversation, with this type of `tool_choice`.

    One that `is_plain` has only the blocks that DeepSeek's own Messages format reads, in the
    places where it takes them. None closes with an assistant's message, which that format doesn't
    take for a prefix.
    """
    settings = draw(_settings(choice, is_plain))
    dialogue = _Dialogue(draw, settings, is_plain)
    # Chat can't tell an opening system message from the system prompt, and DeepSeek's own Messages
    # format sets it apart.
    if not is_plain and draw(one_of([False, False, True])):
        dialogue.add_system_message()
    dialogue.add_user_turn([])
    requests = [{**settings, "messages": list(dialogue.messages)}]
    for _ in range(draw(st.integers(1, 3))):
        dialogue.add_user_turn(dialogue.add_assistant_turn())
        requests.append({**settings, "messages": list(dialogue.messages)})
    return requests
