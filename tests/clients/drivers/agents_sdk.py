from agents import Agent, Runner, function_tool, set_default_openai_client
from openai import AsyncOpenAI

from . import task
from .task import MODEL, NEXT_QUESTION, NOTE, QUESTION, Forecast

client = AsyncOpenAI(base_url=task.BASE_URL, api_key=task.API_KEY)
set_default_openai_client(client, use_for_tracing=False)


async def stream():
    run = Runner.run_streamed(Agent(name="Forecaster", model=MODEL), QUESTION)
    events = [each.data async for each in run.stream_events() if each.type == "raw_response_event"]
    return [each.delta for each in events if each.type == "response.output_text.delta"]


async def tools():
    functions = [function_tool(task.find_city), function_tool(task.get_weather)]
    agent = Agent(name="Forecaster", model=MODEL, tools=functions)
    return (await Runner.run(agent, QUESTION)).final_output


async def follow_up():
    functions = [function_tool(task.find_city), function_tool(task.get_weather)]
    agent = Agent(name="Forecaster", model=MODEL, tools=functions)
    first = await Runner.run(agent, QUESTION)
    news = [{"role": "developer", "content": NOTE}, {"role": "user", "content": NEXT_QUESTION}]
    second = await Runner.run(agent.clone(tools=functions[::-1]), first.to_input_list() + news)
    return [first.final_output, second.final_output]


async def structured():
    agent = Agent(name="Forecaster", model=MODEL, output_type=Forecast)
    return (await Runner.run(agent, QUESTION)).final_output


task.run(stream, tools, follow_up, structured)
