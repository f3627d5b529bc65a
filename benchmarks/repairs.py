"""How the time to repair a request grows with its history: `python -m benchmarks.repairs`."""

import statistics
import time

from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import encode
from deepseek_asgi.formats.steps import finish
from deepseek_asgi.repairs.draft import Policy
from deepseek_asgi.repairs.profiles import DEEPSEEK
from deepseek_asgi.repairs.repairer import Repairer
from deepseek_asgi.repairs.rule import ASK, a_calling_turn, a_result, a_tool

LENGTHS = (200, 2000, 20_000)
RUNS = 30


def sound(step):
    return [ASK, a_calling_turn(step), a_result(step), {"role": "assistant", "content": "Noon."}]


def broken(step):
    """A repeated id, a call with no result, no reasoning, and a stray and a late result."""
    return [
        a_calling_turn(step, step, reasoning=None),
        a_result("stray" + step),
        ASK,
        a_result(step),
    ]


def milliseconds(four_messages, length):
    messages = [each for step in range(length // 4) for each in four_messages(str(step))]
    body = encode({"model": "deepseek-flash", "messages": messages, "tools": [a_tool()]})
    repairs, times = Repairer(Policy()), []
    for _ in range(RUNS):
        started = time.process_time()
        finish(repairs.repair(finish(repairs.read(CHAT, body)), DEEPSEEK))
        times.append(time.process_time() - started)
    return statistics.median(times) * 1000


if __name__ == "__main__":
    for kind in (sound, broken):
        for length in LENGTHS:
            print(f"{kind.__name__}, {length} messages: {milliseconds(kind, length):.1f} ms")
