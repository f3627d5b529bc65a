from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from . import task
from .task import QUESTION, Forecast

model = ChatOpenAI(base_url=task.BASE_URL, api_key=task.API_KEY, model=task.MODEL)


def whole():
    return model.invoke(QUESTION).content


def stream():
    return [chunk.content for chunk in model.stream(QUESTION) if chunk.content]


def tools():
    functions = {"find_city": tool(task.find_city), "get_weather": tool(task.get_weather)}
    with_tools = model.bind_tools(list(functions.values()))
    messages = [HumanMessage(QUESTION)]
    while (reply := with_tools.invoke(messages)).tool_calls:
        messages += [reply, *(functions[call["name"]].invoke(call) for call in reply.tool_calls)]
    return reply.content


def structured():
    return model.with_structured_output(Forecast).invoke(QUESTION)


task.run(whole, stream, tools, structured)
