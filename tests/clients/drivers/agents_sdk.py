from agents import (
    Agent,
    OpenAIConversationsSession,
    OpenAIResponsesCompactionSession,
    Runner,
    SQLiteSession,
    function_tool,
    set_default_openai_client,
)
from openai import AsyncOpenAI, NotFoundError

from . import task
from .task import MODEL, NEXT_QUESTION, NOTE, QUESTION, Forecast

client = AsyncOpenAI(base_url=task.BASE_URL, api_key=task.API_KEY)
set_default_openai_client(client, use_for_tracing=False)

functions = [function_tool(task.find_city), function_tool(task.get_weather)]
with_tools = Agent(name="Forecaster", model=MODEL, tools=functions)


async def stream():
    run = Runner.run_streamed(Agent(name="Forecaster", model=MODEL), QUESTION)
    events = [each.data async for each in run.stream_events() if each.type == "raw_response_event"]
    return [each.delta for each in events if each.type == "response.output_text.delta"]


async def tools():
    return (await Runner.run(with_tools, QUESTION)).final_output


async def follow_up():
    first = await Runner.run(with_tools, QUESTION)
    news = [{"role": "developer", "content": NOTE}, {"role": "user", "content": NEXT_QUESTION}]
    second = await Runner.run(with_tools.clone(tools=functions[::-1]), first.to_input_list() + news)
    return [first.final_output, second.final_output]


async def structured():
    agent = Agent(name="Forecaster", model=MODEL, output_type=Forecast)
    return (await Runner.run(agent, QUESTION)).final_output


async def session():
    memory = OpenAIConversationsSession()
    answers = await ask_twice(session=memory)
    conversation_id = memory.session_id
    seen = {
        "answers": answers,
        "items": kinds_of(await memory.get_items()),
        "popped": (await memory.pop_item())["content"][0]["text"],
        "last two": kinds_of(await memory.get_items(limit=2)),
    }
    await memory.clear_session()
    return {**seen, "is kept": await exists(conversation_id)}


async def conversation():
    created = await client.conversations.create()
    return await ask_twice(conversation_id=created.id)


async def compaction():
    # The session takes only a name that looks like one of OpenAI's, so the gateway has an alias.
    alias = f"gpt-{MODEL}"
    memory = OpenAIResponsesCompactionSession(
        "ada",
        SQLiteSession("ada"),
        model=alias,
        should_trigger_compaction=lambda context: (
            "function_call" in kinds_of(context["session_items"])
        ),
    )
    return await ask_twice(with_tools.clone(model=alias), session=memory)


async def ask_twice(agent=with_tools, **memory):
    first = await Runner.run(agent, QUESTION, **memory)
    second = await Runner.run(agent, NEXT_QUESTION, **memory)
    return [first.final_output, second.final_output]


def kinds_of(items):
    return [item.get("role") or item["type"] for item in items]


async def exists(conversation_id):
    try:
        await client.conversations.retrieve(conversation_id)
    except NotFoundError:
        return False
    return True


task.run(stream, tools, follow_up, structured, session, conversation, compaction)
