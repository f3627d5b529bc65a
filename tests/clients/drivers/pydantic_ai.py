from pydantic_ai import Agent
from pydantic_ai.messages import ModelRequest, SystemPromptPart
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from . import task
from .task import NEXT_QUESTION, NOTE, QUESTION, Forecast

model_type = {"chat": OpenAIChatModel, "responses": OpenAIResponsesModel}[task.API]
provider = OpenAIProvider(base_url=task.BASE_URL, api_key=task.API_KEY)
model = model_type(task.MODEL, provider=provider)


async def stream():
    async with Agent(model).run_stream(QUESTION) as run:
        return [text async for text in run.stream_text(delta=True, debounce_by=None)]


async def tools():
    return (await Agent(model, tools=[task.find_city, task.get_weather]).run(QUESTION)).output


async def follow_up():
    functions = [task.find_city, task.get_weather]
    first = await Agent(model, tools=functions).run(QUESTION)
    history = [*first.all_messages(), ModelRequest([SystemPromptPart(NOTE)])]
    second = await Agent(model, tools=functions[::-1]).run(NEXT_QUESTION, message_history=history)
    return [first.output, second.output]


async def structured():
    return (await Agent(model, output_type=Forecast).run(QUESTION)).output


task.run(stream, tools, follow_up, structured)
