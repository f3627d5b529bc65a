"""The models that a caller is offered: the upstream's, and the owner's aliases."""

from typing import Self

from deepseek_asgi.backends.base import UpstreamRequest
from deepseek_asgi.caller import Caller, may_use
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import JSON
from deepseek_asgi.formats.models import MODELS_PATH, model_entry, read_models
from deepseek_asgi.pipeline import Pipeline
from deepseek_asgi.pipeline.run import Run
from deepseek_asgi.repairs.draft import Draft

_PATTERN_CHARACTERS = frozenset("*?[")


class ModelList:
    """An upstream's list of models, as one caller is to see it."""

    def __init__(self, pipeline: Pipeline, caller: Caller, upstream_entries: list[JSON]) -> None:
        self._pipeline = pipeline
        self._caller = caller
        self._upstream = {entry["id"]: entry for entry in upstream_entries}

    @classmethod
    async def fetch(cls, pipeline: Pipeline, run: Run) -> Self:
        """Ask an upstream for its list."""
        entries = await run.fetch(UpstreamRequest(MODELS_PATH), read_models)
        return cls(pipeline, run.caller, entries)

    def entries(self) -> list[JSON]:
        """Return an entry for each model, and for each alias that is not a pattern."""
        aliases = self._pipeline.repairer.policy.aliases
        alias_names = [name for name in aliases if _PATTERN_CHARACTERS.isdisjoint(name)]
        entries = map(self.entry, dict.fromkeys([*self._upstream, *alias_names]))
        return [entry for entry in entries if entry]

    def entry(self, name: str, translated_from: str | None = None) -> JSON | None:
        """Return the entry for a name, or None if it is unknown or the caller may not use it."""
        repairer = self._pipeline.repairer
        draft = Draft(
            CHAT, {"model": name}, policy=repairer.policy, translated_from=translated_from
        )
        target = repairer.resolve_model(draft, self._pipeline.failover.first_profile).model
        is_known = target != name or name in self._upstream
        if not (is_known and may_use(self._caller, target)):
            return None
        entry = self._upstream.get(target) or self._upstream.get(name) or model_entry(name)
        return {**entry, "id": name}
