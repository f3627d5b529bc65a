"""The question, tools and output type that the Python drivers share."""

import asyncio
import inspect
import json
import os
import sys
from collections.abc import Callable

from pydantic import BaseModel

BASE_URL, API_KEY, MODEL = os.environ["BASE_URL"], os.environ["API_KEY"], os.environ["MODEL"]
API, ACTION = sys.argv[1:]

QUESTION = "What is the weather where Ada lives?"
NOTE = "Answer in one sentence."
NEXT_QUESTION = "And now?"
CITIES = {"Ada": "Zürich"}
WEATHER = {"Zürich": "Snow, -3 °C"}


class Forecast(BaseModel):
    city: str
    celsius: int
    warnings: list[str]


def find_city(person: str) -> str:
    """The city where a person lives."""
    return CITIES[person]


def get_weather(city: str) -> str:
    """The weather in a city."""
    return WEATHER[city]


def run(*actions: Callable[[], object]) -> None:
    """Call the function that is named after the action, and print its result or its error."""
    action = {each.__name__: each for each in actions}[ACTION]
    try:
        result = asyncio.run(action()) if inspect.iscoroutinefunction(action) else action()
    except Exception as error:
        classes = [each.__name__ for each in type(error).__mro__]
        print(json.dumps({"raised": {"classes": classes, "message": str(error)}}))
    else:
        print(json.dumps({"result": result}, default=Forecast.model_dump))
