"""Hooks that use a turn's features but do no work, so that what is measured is the gateway's."""

from deepseek_asgi import Answer, Turn


async def before(turn: Turn) -> None:
    turn.instruct("You answer questions about bicycles.")
    turn.map_text(lambda text: text)


async def after(turn: Turn, answer: Answer) -> None:
    if answer.outcome == "completed" and not (answer.text or answer.tool_calls):
        raise ValueError("The hook was not shown the answer.")
