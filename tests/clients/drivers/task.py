"""The question, tools and output type that the Python drivers share."""

import asyncio
import inspect
import json
import os
import sys
from collections.abc import Callable

from pydantic import BaseModel

BASE_URL, API_KEY, MODEL = os.environ["BASE_URL"], os.environ["API_KEY"], os.environ["MODEL"]
API, SCENARIO = sys.argv[1:]

QUESTION = "What is the weather where Ada lives?"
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


def run(*scenarios: Callable[[], object]) -> None:
    """Call the function that is named after the scenario, and print its result."""
    scenario = {each.__name__: each for each in scenarios}[SCENARIO]
    result = asyncio.run(scenario()) if inspect.iscoroutinefunction(scenario) else scenario()
    print(json.dumps(result, default=Forecast.model_dump))
