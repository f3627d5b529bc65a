import base64
import json
from pathlib import Path

from openai import OpenAI, pydantic_function_tool
from pydantic import BaseModel

from . import task
from .task import MODEL, NEXT_QUESTION, NOTE, QUESTION, Forecast

client = OpenAI(base_url=task.BASE_URL, api_key=task.API_KEY)


class Person(BaseModel):
    person: str


class City(BaseModel):
    city: str


FUNCTIONS = {"find_city": task.find_city, "get_weather": task.get_weather}
TOOLS = [
    pydantic_function_tool(Person, name="find_city"),
    pydantic_function_tool(City, name="get_weather"),
]
ASK = {"role": "user", "content": QUESTION}
NEWS = [{"role": "developer", "content": NOTE}, {"role": "user", "content": NEXT_QUESTION}]
PDF = Path(__file__).with_name("forecast.pdf")
PROMPTS = ("You forecast the weather.", NOTE)


def call(function):
    return FUNCTIONS[function.name](**function.parsed_arguments.model_dump())


class Chat:
    def whole(self, **options):
        reply = client.chat.completions.create(model=MODEL, messages=[ASK], **options)
        return reply.choices[0].message.content

    def stream(self):
        with client.chat.completions.stream(model=MODEL, messages=[ASK]) as events:
            return [each.delta for each in events if each.type == "content.delta" and each.delta]

    def new_prompt(self):
        histories = ([{"role": "system", "content": prompt}, ASK] for prompt in PROMPTS)
        replies = [client.chat.completions.create(model=MODEL, messages=each) for each in histories]
        return [reply.choices[0].message.content for reply in replies]

    def tools(self):
        return self.tool_loop([ASK], TOOLS)

    def follow_up(self):
        messages = [ASK]
        first = self.tool_loop(messages, TOOLS)
        return [first, self.tool_loop(messages + NEWS, TOOLS[::-1])]

    def tool_loop(self, messages, tools):
        while True:
            reply = client.chat.completions.parse(model=MODEL, messages=messages, tools=tools)
            message = reply.choices[0].message
            messages.append(message)
            if not message.tool_calls:
                return message.content
            messages += [
                {"role": "tool", "tool_call_id": each.id, "content": call(each.function)}
                for each in message.tool_calls
            ]

    def structured(self):
        reply = client.chat.completions.parse(model=MODEL, messages=[ASK], response_format=Forecast)
        return reply.choices[0].message.parsed

    def ask_about(self, **file):
        content = [{"type": "file", "file": file}, {"type": "text", "text": QUESTION}]
        reply = client.chat.completions.create(model=MODEL, messages=[{**ASK, "content": content}])
        return reply.choices[0].message.content


class Responses:
    def whole(self, **options):
        return client.responses.create(model=MODEL, input=QUESTION, **options).output_text

    def stream(self):
        with client.responses.stream(model=MODEL, input=QUESTION) as events:
            return [each.delta for each in events if each.type == "response.output_text.delta"]

    def new_prompt(self):
        return [self.whole(instructions=prompt) for prompt in PROMPTS]

    def tools(self):
        return self.tool_loop(QUESTION, TOOLS).output_text

    def follow_up(self):
        first = self.tool_loop(QUESTION, TOOLS)
        second = self.tool_loop(NEWS, TOOLS[::-1], previous_response_id=first.id)
        return [first.output_text, second.output_text]

    def tool_loop(self, news, tools, **options):
        """The gateway keeps the history here. The Node driver sends it whole."""
        response = self.ask(input=news, tools=tools, **options)
        while calls := [item for item in response.output if item.type == "function_call"]:
            results = [
                {"type": "function_call_output", "call_id": each.call_id, "output": self.call(each)}
                for each in calls
            ]
            response = self.ask(input=results, tools=tools, previous_response_id=response.id)
        return response

    def ask(self, **fields):
        return client.responses.parse(model=MODEL, **fields)

    def call(self, item):
        return call(item)

    def structured(self):
        response = client.responses.parse(model=MODEL, input=QUESTION, text_format=Forecast)
        return response.output_parsed

    def ask_about(self, **file):
        content = [{"type": "input_file", **file}, {"type": "input_text", "text": QUESTION}]
        return client.responses.create(model=MODEL, input=[{**ASK, "content": content}]).output_text


class WebSocket(Responses):
    """Nothing is stored, so only the socket has the history."""

    def __init__(self):
        self.connection = client.responses.connect().enter()

    def events(self, **fields):
        self.connection.response.create(model=MODEL, store=False, **fields)
        for event in self.connection:
            if event.type in ("error", "response.failed"):
                raise RuntimeError(event.to_json())
            yield event
            if event.type == "response.completed":
                return

    def stream(self):
        events = self.events(input=QUESTION)
        return [each.delta for each in events if each.type == "response.output_text.delta"]

    def ask(self, tools, **fields):
        flat_tools = [{"type": "function", **tool["function"]} for tool in tools]
        *_, last = self.events(tools=flat_tools, **fields)
        return last.response

    def call(self, item):
        return FUNCTIONS[item.name](**json.loads(item.arguments))


api = {"chat": Chat, "responses": Responses, "websocket": WebSocket}[task.API]()


def impatient():
    """Wait at most three seconds for each read."""
    return api.whole(timeout=3)


def document():
    file = client.files.create(file=PDF, purpose="user_data")
    client.files.wait_for_processing(file.id)
    answers = [api.ask_about(file_id=file.id)]
    listed = [[each.filename for each in client.files.list()]]
    client.files.delete(file.id)
    data = "data:application/pdf;base64," + base64.b64encode(PDF.read_bytes()).decode()
    answers += [api.ask_about(filename=PDF.name, file_data=data) for _ in range(2)]
    listed.append([each.filename for each in client.files.list()])
    return {"answers": answers, "listed": listed}


task.run(
    impatient,
    document,
    api.whole,
    api.stream,
    api.tools,
    api.follow_up,
    api.new_prompt,
    api.structured,
)
