from openai import OpenAI, pydantic_function_tool
from pydantic import BaseModel

from . import task
from .task import MODEL, QUESTION, Forecast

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


def call(function):
    return FUNCTIONS[function.name](**function.parsed_arguments.model_dump())


class Chat:
    def whole(self, **options):
        reply = client.chat.completions.create(model=MODEL, messages=[ASK], **options)
        return reply.choices[0].message.content

    def stream(self):
        with client.chat.completions.stream(model=MODEL, messages=[ASK]) as events:
            return [each.delta for each in events if each.type == "content.delta" and each.delta]

    def tools(self):
        messages = [ASK]
        while True:
            reply = client.chat.completions.parse(model=MODEL, messages=messages, tools=TOOLS)
            message = reply.choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            messages += [
                {"role": "tool", "tool_call_id": each.id, "content": call(each.function)}
                for each in message.tool_calls
            ]

    def structured(self):
        reply = client.chat.completions.parse(model=MODEL, messages=[ASK], response_format=Forecast)
        return reply.choices[0].message.parsed


class Responses:
    def whole(self, **options):
        return client.responses.create(model=MODEL, input=QUESTION, **options).output_text

    def stream(self):
        with client.responses.stream(model=MODEL, input=QUESTION) as events:
            return [each.delta for each in events if each.type == "response.output_text.delta"]

    def tools(self):
        """The gateway keeps the history here. The Node driver sends it whole."""
        response = client.responses.parse(model=MODEL, input=QUESTION, tools=TOOLS)
        while calls := [item for item in response.output if item.type == "function_call"]:
            results = [
                {"type": "function_call_output", "call_id": each.call_id, "output": call(each)}
                for each in calls
            ]
            response = client.responses.parse(
                model=MODEL, input=results, tools=TOOLS, previous_response_id=response.id
            )
        return response.output_text

    def structured(self):
        response = client.responses.parse(model=MODEL, input=QUESTION, text_format=Forecast)
        return response.output_parsed


api = {"chat": Chat, "responses": Responses}[task.API]()


def impatient():
    """Wait at most three seconds for each read."""
    return api.whole(timeout=3)


task.run(impatient, api.whole, api.stream, api.tools, api.structured)
