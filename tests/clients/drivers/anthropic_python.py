from anthropic import Anthropic, beta_tool

from . import task
from .task import MODEL, NEXT_QUESTION, NOTE, QUESTION, Forecast

client = Anthropic(base_url=task.BASE_URL.removesuffix("/v1"), api_key=task.API_KEY)

TOOLS = [beta_tool(task.find_city), beta_tool(task.get_weather)]
ASK = {"role": "user", "content": QUESTION}
NEWS = [{"role": "user", "content": NEXT_QUESTION}, {"role": "system", "content": NOTE}]
REQUEST = {"model": MODEL, "max_tokens": 4096, "messages": [ASK]}
THINKING = {"type": "adaptive"}


def text_of(message):
    return "".join(block.text for block in message.content if block.type == "text")


def whole(**options):
    return text_of(client.messages.create(**REQUEST, **options))


def impatient():
    """Wait at most three seconds for each read."""
    return whole(timeout=3)


def claude_model():
    message = client.messages.create(**REQUEST | {"model": "claude-opus-5-6"})
    return {
        "model": message.model,
        "blocks": [block.type for block in message.content],
        "text": text_of(message),
        "stop reason": message.stop_reason,
    }


def stream():
    with client.messages.stream(**REQUEST) as events:
        return list(events.text_stream)


def reasoning():
    with client.messages.stream(**REQUEST, thinking=THINKING) as events:
        thought, answer = events.get_final_message().content
    return {"reasoning": thought.thinking, "text": answer.text}


def tools():
    """The SDK runs this loop, and streams each step."""
    runner = client.beta.messages.tool_runner(
        **REQUEST, tools=TOOLS, thinking=THINKING, stream=True
    )
    return text_of(runner.until_done())


def tool_loop(messages, declared):
    functions = {tool.name: tool for tool in declared}
    fields = {"messages": messages, "tools": [tool.to_dict() for tool in declared]}
    while True:
        message = client.messages.create(**REQUEST | fields, thinking=THINKING)
        messages.append({"role": "assistant", "content": message.content})
        if message.stop_reason != "tool_use":
            return text_of(message)
        calls = [block for block in message.content if block.type == "tool_use"]
        results = [result_of(call, functions[call.name]) for call in calls]
        messages.append({"role": "user", "content": results})


def result_of(call, tool):
    return {"type": "tool_result", "tool_use_id": call.id, "content": tool.call(call.input)}


def follow_up():
    messages = [ASK]
    first = tool_loop(messages, TOOLS)
    return [first, tool_loop(messages + NEWS, TOOLS[::-1])]


def new_prompt():
    return [whole(system=prompt) for prompt in ("You forecast the weather.", NOTE)]


def structured():
    return client.messages.parse(**REQUEST, output_format=Forecast).parsed_output


def count_tokens():
    short, long = (
        client.messages.count_tokens(model=MODEL, messages=[ASK], system=NOTE * times)
        for times in (1, 100)
    )
    return {"estimated": short.estimated, "grows": 0 < short.input_tokens < long.input_tokens}


def models():
    [listed] = [model for model in client.models.list() if model.id == MODEL]
    both = (listed, client.models.retrieve(MODEL))
    return [[model.id, model.type, model.created_at.year] for model in both]


task.run(
    whole,
    impatient,
    claude_model,
    stream,
    reasoning,
    tools,
    follow_up,
    new_prompt,
    structured,
    count_tokens,
    models,
)
