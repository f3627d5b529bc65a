"""The upstreams of a pipeline, and the order in which they are tried."""

import logging
import time
from collections.abc import Iterable

from deepseek_asgi.backends.base import Backend
from deepseek_asgi.errors import (
    ConfigurationError,
    RouteUnavailable,
    UpstreamUnavailable,
    unsupported,
)
from deepseek_asgi.formats.base import Format
from deepseek_asgi.formats.responses import RESPONSES
from deepseek_asgi.formats.translators import Translator
from deepseek_asgi.pipeline.history import StoredThread
from deepseek_asgi.repairs.draft import Draft
from deepseek_asgi.repairs.safeguards import is_checked

logger = logging.getLogger("deepseek_asgi")

_EVERY_ROUTE = "*"


class Upstream:
    """A backend at its place in the failover order."""

    def __init__(self, backend: Backend, position: int, count: int) -> None:
        self.backend = backend
        self.position = position
        self.is_alone = count == 1
        # It is stored with a thread's id, so that no other upstream is handed that id.
        self.name = f"{position + 1}/{count} {backend!r}"
        # By the client's format. A format that has none goes to the backend as it is.
        self.translators: dict[Format, Translator] = {}
        if backend.responses_via_chat:
            from deepseek_asgi.formats.translators.responses_via_chat import ResponsesViaChat

            self.translators[RESPONSES] = ResponsesViaChat()
        # When each cooldown ends, by route.
        self._cooldowns: dict[str, float] = {}

    def format_for(self, client_format: Format) -> Format:
        """Return the format in which the backend is asked."""
        if client_format in self.translators:
            return self.translators[client_format].upstream_format
        return client_format

    def keeps(self, thread: StoredThread) -> bool:
        """Return whether a stored thread is this upstream's. If not, it needs the whole history."""
        if thread.id is None:
            return False
        if thread.upstream is None:
            # Format 1 allows a thread with no upstream's name.
            return self.is_alone
        return thread.upstream == self.name

    def cool_down(self, route: str, seconds: float) -> None:
        """Come last in the order for a while, on one route or on every route."""
        self._cooldowns[route] = time.monotonic() + seconds

    def is_cooling_down(self, route: str) -> bool:
        """Return whether the upstream has lately failed in a way that bears on this route."""
        end = max(self._cooldowns.get(route, 0), self._cooldowns.get(_EVERY_ROUTE, 0))
        return end > time.monotonic()


class Failover:
    """Several backends in order of preference. Pass it as `backend=`.

    One that is overloaded, out of credit or unreachable is passed over. For a cooldown of
    `rest_seconds`, it is then tried only after all the others.
    """

    def __init__(self, upstreams: Iterable[Backend], *, rest_seconds: float = 30) -> None:
        self.upstreams = list(upstreams)
        if not self.upstreams or not all(isinstance(each, Backend) for each in self.upstreams):
            raise ConfigurationError(
                "A backend must be a DeepSeekClient, a PromptBackend, or a Failover with a list "
                "of them. Wrap a client that has `stream(prompt)` in PromptBackend(client)."
            )
        # A model's name is resolved, and a caller's right to it checked, for the first upstream.
        self.first_profile = self.upstreams[0].profile
        self._cooldown_seconds = rest_seconds
        self._in_order = [
            Upstream(backend, position, len(self.upstreams))
            for position, backend in enumerate(self.upstreams)
        ]

    def can_check_safety(self) -> bool:
        """Return whether any upstream has DeepSeek's safety check."""
        return any(backend.profile.has_safeguards for backend in self.upstreams)

    def for_request(self, draft: Draft, has_own_key: bool) -> list[Upstream]:
        """Return the upstreams that can serve a request, in the order in which to try them."""
        format = draft.format
        serving = [
            upstream
            for upstream in self._allowed(has_own_key)
            if upstream.format_for(format).name in upstream.backend.formats
        ]
        if not serving:
            message = (
                f"No backend of this gateway serves {format.path}. A single-prompt backend serves "
                "only chat, and Responses if it has responses_via_chat."
            )
            raise unsupported(message, None)
        if draft.files_upstream is not None:
            serving = [self._in_order[draft.files_upstream]]
        if is_checked(draft):
            serving = _able_to_check(serving, is_required=draft.policy.checks_safety)
        if len(serving) > 1:
            serving.sort(key=lambda each: each.is_cooling_down(each.format_for(format).path))
        return serving

    def for_path(self, path: str, has_own_key: bool) -> list[Upstream]:
        """Return the same for a route that every backend has, such as the model list."""
        return sorted(self._allowed(has_own_key), key=lambda each: each.is_cooling_down(path))

    def with_files(self, has_own_key: bool) -> list[Upstream]:
        """Return the upstreams that have a Files API. Files are uploaded to the first alone."""
        return [upstream for upstream in self._allowed(has_own_key) if upstream.backend.has_files]

    def note_failure(
        self, upstream: Upstream, route: str, is_beta: bool, error: UpstreamUnavailable
    ) -> None:
        """Start an upstream's cooldown, for this route alone if only the route is at fault."""
        if upstream.is_alone:
            return
        if not isinstance(error, RouteUnavailable):
            route = _EVERY_ROUTE
        elif is_beta:
            # Which requests need `/beta` is known only after the order has been chosen.
            return
        logger.warning(
            "Upstream %d failed with %s, and is tried last on %s for %g s.",
            upstream.position + 1,
            error.code,
            "every route" if route == _EVERY_ROUTE else route,
            self._cooldown_seconds,
        )
        upstream.cool_down(route, self._cooldown_seconds)

    async def aclose(self) -> None:
        """Close every backend."""
        for backend in self.upstreams:
            await backend.aclose()

    def _allowed(self, has_own_key: bool) -> list[Upstream]:
        # A caller's own key is for the first upstream. It must neither leak nor buy the others.
        return self._in_order[:1] if has_own_key else self._in_order


def _able_to_check(upstreams: list[Upstream], is_required: bool) -> list[Upstream]:
    """Leave out those that would answer unchecked in the place of one that checks."""
    able = [upstream for upstream in upstreams if upstream.backend.profile.has_safeguards]
    if is_required and not able:
        raise unsupported("No upstream that can serve this request has the safety check.", None)
    return able or upstreams
