"""The request for a summary, and what is taken from its answer."""

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.codec import JSON, without
from deepseek_asgi.formats.endings import FILTERED
from deepseek_asgi.formats.responses import RESPONSES, output
from deepseek_asgi.repairs.draft import Draft

ASK_FOR_SUMMARY = """\
Stop here, and don't go on with the task or call any tool. The conversation so far is about to be \
replaced by a summary, from which you will have to carry on with nothing else. Write that summary \
now, as plain text in the user's language. Include:
- what the user wants, with their latest request word for word if it is short, and every \
constraint or preference that they gave;
- what has been done and decided, and what was tried and failed;
- the exact names, paths, numbers and results that you will need again;
- what is left to do, and the next step.
If there is an earlier summary above, carry over all of it that still matters. Leave out the \
system's instructions, which you will be given again. Reply with the summary alone."""


def request_for(draft: Draft) -> Draft:
    """Return the turn's own request with the question at its end, so that the cache hits."""
    question = {"role": "user", "content": ASK_FOR_SUMMARY}
    draft = draft.with_history([*draft.history, question])
    # These were meant for the answer, and would cut the summary or bend it into another form.
    text = without(draft.body.get("text") or {}, "format")
    draft = draft.edit(max_output_tokens=None, text=text or None)

    choice = draft.body.get("tool_choice")
    is_list = isinstance(choice, dict) and choice["type"] == "allowed_tools"
    mode = draft.body["tool_choice"].get("mode") if is_list else choice
    if mode in (None, "auto", "none"):
        return draft
    # DeepSeek doesn't think ahead of a forced call, and the prompt begins by saying whether to.
    draft = draft.replace(body=RESPONSES.without_thinking(draft.body))
    return draft.edit(
        tool_choice={**draft.body["tool_choice"], "mode": "auto"} if is_list else None
    )


def text_in(response: JSON) -> str | None:
    """Return the summary, or None if the model called a tool. One that is unusable raises."""
    reason = output.finish_reason(response)
    if reason == "tool_calls":
        return None
    if reason == FILTERED:
        raise GatewayError(400, "The upstream's safety check refused the summary.", code=FILTERED)
    text = output.final_text(response)
    if text is None:
        raise failed("was cut off")
    if not text.strip():
        raise failed("wrote nothing")
    return text.strip()


def failed(what_it_did: str) -> GatewayError:
    """Make the error for a summary that can't stand for the history."""
    message = f"Nothing was compacted: asked for a summary, the model {what_it_did}."
    return GatewayError(502, message, code="compaction_failed").forbid_retry()
