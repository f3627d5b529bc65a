from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from . import task
from .task import NEXT_QUESTION, NOTE, QUESTION, Forecast

model = ChatOpenAI(base_url=task.BASE_URL, api_key=task.API_KEY, model=task.MODEL)
TOOLS = [tool(task.find_city), tool(task.get_weather)]


def whole():
    return model.invoke(QUESTION).content


def stream():
    return [chunk.content for chunk in model.stream(QUESTION) if chunk.content]


def tool_loop(messages, declared):
    functions = {each.name: each for each in declared}
    with_tools = model.bind_tools(declared)
    while (reply := with_tools.invoke(messages)).tool_calls:
        messages += [reply, *(functions[call["name"]].invoke(call) for call in reply.tool_calls)]
    messages.append(reply)
    return reply.content


def tools():
    return tool_loop([HumanMessage(QUESTION)], TOOLS)


def follow_up():
    messages = [HumanMessage(QUESTION)]
    first = tool_loop(messages, TOOLS)
    messages += [SystemMessage(NOTE), HumanMessage(NEXT_QUESTION)]
    return [first, tool_loop(messages, TOOLS[::-1])]


def structured():
    return model.with_structured_output(Forecast).invoke(QUESTION)


task.run(whole, stream, tools, follow_up, structured)
