"""`Repeats`: when the model is asked again for one choice, and with what request.

A failure of the upstream itself is not dealt with here, but in `retry.py`.
"""

from collections.abc import Callable

from deepseek_asgi.errors import GatewayError
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.pipeline.structured_output import schema_correction
from deepseek_asgi.repairs.amendments import AMENDMENTS, REFUSED_IMAGE
from deepseek_asgi.repairs.answers import repair_filter
from deepseek_asgi.repairs.answers.filter import RepairFilter
from deepseek_asgi.repairs.answers.table import MAX_REPEATS, Fault
from deepseek_asgi.repairs.draft import Draft


class Repeats:
    """The request for one choice, over all its attempts at one upstream.

    `on_refused_image` is given the request before and after an image was taken out of it.
    """

    def __init__(
        self, draft: Draft, choice: int, on_refused_image: Callable[[Draft, Draft], None]
    ) -> None:
        self.draft = draft
        self.choice = choice
        # What the next attempt is to send.
        self.body = draft.body | draft.fan_out[choice]
        # The names of the changes that have been made to it.
        self.changes: list[str] = []
        # How often the model has been asked again.
        self.count = 0
        self._on_refused_image = on_refused_image
        self._faults: list[Fault] = []
        self._sent_text = ""
        self._refusal: GatewayError | None = None

    def new_repairs(self) -> RepairFilter | None:
        """Return the answer repairs for the next attempt."""
        return repair_filter(self.draft, self._faults, self._sent_text)

    def amend(self, error: GatewayError) -> bool:
        """Change a request that was refused, if that may help, and return whether it was."""
        if error.code == "not_recorded" and self._refusal:
            # A recording may have been made before there was an amendment for its error.
            raise self._refusal
        if error.status != 400:
            return False
        refused = self.draft.replace(body=self.body)
        for amendment in AMENDMENTS:
            is_used_up = self.changes.count(amendment.name) == amendment.repeats
            if is_used_up or amendment.name in refused.policy.disabled:
                continue
            amended = amendment.repair(refused, error)
            if amended is refused:
                continue
            if amendment is REFUSED_IMAGE:
                self._on_refused_image(refused, amended)
            self.body = amended.body
            self.changes.append(amendment.name)
            # A copy, since the traceback would hold this object in a cycle.
            self._refusal = error.as_final()
            return True
        return False

    def repeat_if_unusable(self, repairs: RepairFilter | None) -> bool:
        """Count a repeat if an answer needs one, and return whether it does. Too many raise."""
        if repairs is None or repairs.repair.fault is None:
            return False
        fault = repairs.repair.fault
        message = f"The model {fault.what_it_did}."
        if repairs.has_passed_a_bad_answer():
            raise _unusable(f"{message} It can't be asked again, since a call has been streamed.")
        if self.count == MAX_REPEATS or self._faults.count(fault) == fault.repeats:
            raise _unusable(f"{message} It was asked {self.count + 1} times.")
        self.count += 1
        self._faults.append(fault)
        if self.body.get("stream"):
            self._sent_text = repairs.repair.sent_text()
        return True

    def repeat_if_off_schema(self, text: str | None) -> Steps[bool]:
        """Do the same for a final text that doesn't fit the output schema."""
        may_ask_again = self.count < MAX_REPEATS
        corrected = yield from schema_correction(self.draft, self.body, text, may_ask_again)
        if corrected is None:
            return False
        self.count += 1
        self.body = corrected
        self.changes.append("schema-retry")
        return True


def _unusable(message: str) -> GatewayError:
    return GatewayError(502, message, code="unusable_answer").forbid_retry()
