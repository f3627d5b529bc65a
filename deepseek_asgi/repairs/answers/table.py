"""The table of answer repairs. `repair.py` applies them, the same for every format."""

from collections.abc import Callable
from dataclasses import dataclass

from deepseek_asgi.repairs.answers import arguments, faults
from deepseek_asgi.repairs.answers.faults import Findings
from deepseek_asgi.repairs.answers.request_info import RequestInfo

# How often one answer is asked for again, whatever the faults were.
MAX_REPEATS = 2


@dataclass(frozen=True, slots=True)
class AnswerRule:
    """A named repair of answers."""

    name: str
    description: str


@dataclass(frozen=True, slots=True)
class ArgumentRule(AnswerRule):
    """A repair of a call's arguments. It is given the tool's name and their text."""

    repair: Callable[[RequestInfo, str, str], str]


@dataclass(frozen=True, slots=True)
class Fault(AnswerRule):
    """A kind of unusable answer, after which the model is asked again `repeats` times."""

    is_found: Callable[[RequestInfo, Findings], bool]
    # For the error, after the words "The model".
    what_it_did: str
    repeats: int = MAX_REPEATS


MARKUP_CALL = AnswerRule(
    "markup-call",
    "Makes a tool call of leaked DSML markup that calls a declared tool with all that it requires. "
    "If the answer has that call already, or a limit cut it, the markup is only dropped.",
)
MARKUP_RESIDUE = ArgumentRule(
    "markup-residue",
    "Drops stray closing tags from text, reasoning and arguments.",
    arguments.without_closers,
)
ARGUMENTS_EMPTY = ArgumentRule(
    "arguments-empty",
    "Puts `{}` for empty arguments, where the tool requires none.",
    arguments.with_empty_object,
)
ARGUMENTS_UNWRAPPED = ArgumentRule(
    "arguments-unwrapped",
    "Unwraps arguments that are inside `arguments` or `input`, or an array or object that is "
    "inside a string, where the tool's schema refuses them as they are and takes them after.",
    arguments.unwrapped,
)
CODE_FENCE = AnswerRule(
    "code-fence", "Takes a code fence off a whole answer that must fit a schema."
)

ARGUMENTS_INVALID = Fault(
    "arguments-invalid",
    "Asks again after a call whose arguments are not a JSON object.",
    faults.has_invalid_arguments,
    "called a tool with arguments that are not a JSON object",
)
MARKUP_UNUSABLE = Fault(
    "markup-unusable",
    "Drops markup that was meant as a call and can't be made one. "
    "Asks again, unless the answer has a real call or a limit cut it.",
    faults.has_failed_call,
    "wrote tool-call markup as text, and it is not a whole call to a tool that it may use",
)
MARKUP_IMITATED = Fault(
    "markup-imitated",
    "Treats a copy of markup in an earlier answer of the request as `markup-unusable` treats "
    "broken markup.",
    faults.has_imitated_call,
    "copied tool-call markup from an earlier answer, and such a copy is never run. "
    "Take that markup out of the conversation",
)
BLANK_JSON = Fault(
    "blank-json",
    "Asks again after a blank answer in JSON mode.",
    faults.is_blank_json,
    "gave a blank answer where JSON was asked for",
)
RESTARTED_JSON = Fault(
    "restarted-json",
    "Ends a stream in an error if its JSON follows text that an unusable attempt has sent.",
    faults.is_restarted_json,
    "wrote its JSON after the text of an unusable attempt, which had been streamed already",
    repeats=0,
)
EMPTY_ANSWER = Fault(
    "empty-answer",
    "Asks again, once, after an answer that is empty or has only reasoning.",
    faults.is_empty,
    "stopped without an answer: it wrote nothing, or only reasoning",
    repeats=1,
)
EMPTY_ENDING = AnswerRule(
    "empty-ending",
    "Lets a second empty answer pass if it follows a tool's result, since it may be meant.",
)

# Each in the order in which they act.
ARGUMENT_RULES = (MARKUP_RESIDUE, ARGUMENTS_EMPTY, ARGUMENTS_UNWRAPPED)
FAULTS = (
    ARGUMENTS_INVALID,
    MARKUP_IMITATED,
    MARKUP_UNUSABLE,
    BLANK_JSON,
    RESTARTED_JSON,
    EMPTY_ANSWER,
)

ANSWER_RULES = (MARKUP_CALL, *ARGUMENT_RULES, CODE_FENCE, *FAULTS, EMPTY_ENDING)
