"""`Repairer`, which reads a request and applies the table of rules to it."""

import codecs
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from deepseek_asgi.errors import ConfigurationError, GatewayError
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.blocks import Block
from deepseek_asgi.formats.codec import JSON, replace_lone_surrogates
from deepseek_asgi.formats.limits import check_body
from deepseek_asgi.formats.prefixes import read_after_prefix, reading_of
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.shapes import Shape, check_request, decode_request
from deepseek_asgi.formats.steps import Steps
from deepseek_asgi.formats.translators import Translator
from deepseek_asgi.repairs.content import lone_surrogate
from deepseek_asgi.repairs.draft import Draft, Policy
from deepseek_asgi.repairs.models import retired_model, with_upstream_name
from deepseek_asgi.repairs.notes import REPAIRS
from deepseek_asgi.repairs.profiles import TRANSLATOR, Profile
from deepseek_asgi.repairs.refusals import check_allowed
from deepseek_asgi.repairs.rule import Rule, RuleSet
from deepseek_asgi.repairs.safeguards import with_safety_check
from deepseek_asgi.repairs.schemas import SchemaChecker
from deepseek_asgi.repairs.table import MODEL_RULES, REQUEST_RULES
from deepseek_asgi.repairs.text_files import with_files_as_text
from deepseek_asgi.repairs.trail import DECODING, RESPONSES_VIA_CHAT, SAFETY_CHECK, Step, Trail


class Decoded(NamedTuple):
    """A request, and the changes that it needed to be decoded."""

    request: JSON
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
        # Each is made when a format and a profile first meet, and there are only a few of those.
        self._model_rules = cache(partial(_rule_set, MODEL_RULES, policy))
        self._retired_model_rule = cache(partial(_rule_set, [retired_model], policy))
        self._request_rules = cache(partial(_rule_set, REQUEST_RULES, policy))

    def decode(self, body: bytes, shape: type[Shape], trail: Trail | None = None) -> Steps[Decoded]:
        """Decode and check a body that is not to be read as a request for an answer."""
        if trail:
            trail.body = body
        body = yield from _within_limits(body)
        request, _, changes = yield from self._decode(body, shape)
        if trail:
            trail.add(Step(DECODING, request, None))
        return Decoded(request, changes)

    def read(
        self,
        format: Format,
        body: bytes,
        *,
        prefixes: Sequence[Sequence[Block]] = (),
        translated_from: str | None = None,
        trail: Trail | None = None,
    ) -> Steps[Draft]:
        """Decode and check a request for an answer, which may begin with one of `prefixes`."""
        body = yield from _within_limits(body)
        changes: tuple[str, ...] = ()
        reading = (yield from read_after_prefix(format, body, prefixes)) if prefixes else None
        if reading is None:
            request, body, changes = yield from self._decode(body, format.request_shape)
            yield
            reading = reading_of(format, body, request)
        draft = Draft(
            format,
            reading.request,
            changes,
            encoder=reading.encoder,
            sent=reading.sent,
            policy=self.policy,
            translated_from=translated_from,
            schema_checker=self._schema_checker,
        )
        if trail:
            cause = trail.cause_of_reading(translated_from)
            draft = draft.replace(trail=trail, step=trail.latest()).caused_by(cause)
        return (yield from with_files_as_text(draft))

    def _decode(
        self, body: bytes, shape: type[Shape]
    ) -> Steps[tuple[JSON, bytes, tuple[str, ...]]]:
        """Return the checked request, the body as it was decoded, and the changes to that."""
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
        return request, body, changes

    def resolve_model(self, draft: Draft, profile: Profile) -> Draft:
        """Replace an alias or a retired name. This is done once, for all the upstreams."""
        return self._model_rules(draft.format, draft.translated_from, profile).apply(draft)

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
        draft = self._retired_model_rule(draft.format, draft.translated_from, profile).apply(draft)
        if model_names:
            draft = with_upstream_name(draft, model_names)
        check_allowed(draft)
        if draft.format is RESPONSES and draft.body.get("truncation") == "auto":
            # Ahead of a translation, which leaves the field out.
            draft = draft.replace(may_truncate=True)
        if translator:
            draft = yield from self._translate(draft, translator)
        draft = yield from self._apply_request_rules(draft)
        if self.policy.checks_safety:
            draft = with_safety_check(draft).caused_by(SAFETY_CHECK, since=draft)
        return draft

    def _apply_request_rules(self, draft: Draft) -> Steps[Draft]:
        rules = self._request_rules(draft.format, draft.translated_from, draft.profile)
        return rules.apply_in_steps(draft)

    def _translate(self, draft: Draft, translator: Translator) -> Steps[Draft]:
        plain = yield from self._apply_request_rules(draft.replace(profile=TRANSLATOR))
        yield
        body, changes = yield from translator.request(plain.body)
        translated = plain.replace(
            format=translator.upstream_format, body=body, profile=draft.profile
        )
        return translated.with_changes(*changes).caused_by(RESPONSES_VIA_CHAT, since=plain)


def _within_limits(body: bytes) -> Steps[bytes]:
    body = body.removeprefix(codecs.BOM_UTF8)
    yield from check_body(body)
    return body


def _rule_set(
    rules: Sequence[Rule],
    policy: Policy,
    format: Format,
    translated_from: str | None,
    profile: Profile,
) -> RuleSet:
    """Return the rules for one kind of request, less those that the owner has switched off."""
    return RuleSet(
        rule
        for rule in rules
        if rule.name not in policy.disabled
        and format in rule.formats
        and profile.uses(rule.name)
        and (translated_from or not rule.is_for_messages)
    )
