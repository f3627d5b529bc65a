from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from . import task
from .task import QUESTION, Forecast

model_type = {"chat": OpenAIChatModel, "responses": OpenAIResponsesModel}[task.API]
provider = OpenAIProvider(base_url=task.BASE_URL, api_key=task.API_KEY)
model = model_type(task.MODEL, provider=provider)


async def stream():
    async with Agent(model).run_stream(QUESTION) as run:
        return [text async for text in run.stream_text(delta=True, debounce_by=None)]


async def tools():
    return (await Agent(model, tools=[task.find_city, task.get_weather]).run(QUESTION)).output


async def structured():
    return (await Agent(model, output_type=Forecast).run(QUESTION)).output


task.run(stream, tools, structured)
