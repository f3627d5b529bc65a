"""`Repairer`, which reads a request and applies the table of rules to it."""

import codecs
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON, replace_lone_surrogates
from deepseek_asgi.formats.history_encoder import HistoryEncoder
from deepseek_asgi.formats.limits import check_body
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.responses.shapes import NewConversation, NewItems
from deepseek_asgi.formats.shapes import Shape, check_request, decode_request
from deepseek_asgi.formats.steps import Steps, finish
from deepseek_asgi.formats.translators import Translator
from deepseek_asgi.repairs.content import lone_surrogate
from deepseek_asgi.repairs.draft import Draft, Policy
from deepseek_asgi.repairs.models import retired_model, with_upstream_name
from deepseek_asgi.repairs.notes import REPAIRS
from deepseek_asgi.repairs.profiles import DEEPSEEK, GENERIC, PROMPT, TRANSLATOR, Profile
from deepseek_asgi.repairs.refusals import check_allowed
from deepseek_asgi.repairs.rule import ALL_FORMATS, Rule
from deepseek_asgi.repairs.safeguards import with_safety_check
from deepseek_asgi.repairs.schemas import SchemaChecker
from deepseek_asgi.repairs.table import MODEL_RULES, REQUEST_RULES
from deepseek_asgi.repairs.text_files import with_files_as_text
from deepseek_asgi.repairs.trail import DECODING, RESPONSES_VIA_CHAT, SAFETY_CHECK, Trail

# A format, and the one that the request was translated from, if any.
_KINDS_OF_REQUEST = (*((format, None) for format in ALL_FORMATS), (CHAT, "messages"))


class Decoded(NamedTuple):
    """A request, with the body that it was decoded from and the changes that this needed."""

    request: JSON
    body: bytes
    changes: tuple[str, ...]


class Repairer:
    """Applies the rules that the owner has not switched off."""

    def __init__(self, policy: Policy) -> None:
        unknown = policy.disabled - REPAIRS.keys()
        if unknown:
            raise ConfigurationError(
                f"disabled_repairs names no repair called {min(unknown)!r}. "
                "Use the names in the x-deepseek-asgi-changes header."
            )
        self.policy = policy
        self._schema_checker = SchemaChecker()
        self._model_rules = _RuleSet(MODEL_RULES, policy)
        self._retired_model_rule = _RuleSet([retired_model], policy)
        self._request_rules = _RuleSet(REQUEST_RULES, policy)

    def decode(self, body: bytes, shape: type[Shape]) -> Steps[Decoded]:
        """Decode and check any body that a client has sent."""
        body = body.removeprefix(codecs.BOM_UTF8)
        yield from check_body(body)
        changes: tuple[str, ...] = ()
        try:
            request = decode_request(body)
        except GatewayError as error:
            if error.code != "invalid_json" or lone_surrogate.name in self.policy.disabled:
                raise
            yield
            body = yield from replace_lone_surrogates(body)
            yield
            request = decode_request(body)
            changes = (lone_surrogate.name,)
        yield
        check_request(request, shape)
        if shape in (NewConversation, NewItems) and request.get("items"):
            # A model will read these too.
            posted = Draft(RESPONSES, {"input": request["items"]}, changes)
            posted = yield from with_files_as_text(posted, "items")
            request, changes = {**request, "items": posted.history}, posted.changes
        return Decoded(request, body, changes)

    def read(
        self, format: Format, body: bytes, trail: Trail | None = None, cause: str = DECODING
    ) -> Steps[Draft]:
        """Decode and check a request for an answer. `cause` is that of this step on a trail."""
        request, body, changes = yield from self.decode(body, format.request_shape)
        yield
        draft = Draft(
            format,
            request,
            changes,
            encoder=HistoryEncoder.for_request(body, request, format.history_field),
            policy=self.policy,
            schema_checker=self._schema_checker,
        )
        if trail:
            draft = draft.replace(trail=trail, step=trail.latest()).caused_by(cause)
        return (yield from with_files_as_text(draft))

    def resolve_model(self, draft: Draft, profile: Profile) -> Draft:
        """Replace an alias or a retired name. This is done once, for all the upstreams."""
        return finish(self._model_rules.apply(draft, profile))

    def repair(
        self,
        draft: Draft,
        profile: Profile,
        model_names: Mapping[str, str] | None = None,
        translator: Translator | None = None,
    ) -> Steps[Draft]:
        """Return the request for one upstream, or raise if that upstream must not get it."""
        if draft.trail and draft.step:
            # Back to here, or the latest step might be one that was taken for another upstream.
            draft.trail.add(draft.step)
        if draft.profile is not profile:
            draft = draft.replace(profile=profile)
        # The model was resolved for the first upstream, which may have no retired names.
        draft = yield from self._retired_model_rule.apply(draft, profile)
        if model_names:
            draft = with_upstream_name(draft, model_names)
        check_allowed(draft)
        if draft.format is RESPONSES and draft.body.get("truncation") == "auto":
            # Ahead of a translation, which leaves the field out.
            draft = draft.replace(may_truncate=True)
        if translator:
            draft = yield from self._translate(draft, translator)
        draft = yield from self._request_rules.apply(draft, profile)
        if self.policy.checks_safety:
            draft = with_safety_check(draft).caused_by(SAFETY_CHECK, since=draft)
        return draft

    def _translate(self, draft: Draft, translator: Translator) -> Steps[Draft]:
        plain = yield from self._request_rules.apply(draft.replace(profile=TRANSLATOR), TRANSLATOR)
        yield
        body, changes = yield from translator.request(plain.body)
        translated = plain.replace(
            format=translator.upstream_format, body=body, profile=draft.profile
        )
        return translated.with_changes(*changes).caused_by(RESPONSES_VIA_CHAT, since=plain)


class _RuleSet:
    """Rules in their order, sorted in advance by the requests and profile that they are for."""

    def __init__(self, rules: Sequence[Rule], policy: Policy) -> None:
        enabled = [rule for rule in rules if rule.name not in policy.disabled]
        self._rules = {
            (format, translated_from, profile): [
                rule
                for rule in enabled
                if format in rule.formats
                and profile.uses(rule.name)
                and (translated_from or not rule.is_for_messages)
            ]
            for format, translated_from in _KINDS_OF_REQUEST
            for profile in (DEEPSEEK, GENERIC, PROMPT, TRANSLATOR)
        }

    def apply(self, draft: Draft, profile: Profile) -> Steps[Draft]:
        for rule in self._rules[draft.format, draft.translated_from, profile]:
            if rule.when and rule.when.isdisjoint(draft.traits):
                continue
            yield
            repaired = rule.repair(draft)
            if repaired is not draft:
                draft = repaired.with_changes(rule.name)
                # The next rule has to find the new draft's traits.
                yield
        return draft
