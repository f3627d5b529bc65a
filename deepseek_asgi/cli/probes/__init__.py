"""`doctor --probe`: asks the upstream whether what the gateway assumes of it still holds."""

from deepseek_asgi.cli.probes import files, repairs, search
from deepseek_asgi.cli.probes.finding import Finding
from deepseek_asgi.formats.chat import CHAT
from deepseek_asgi.formats.codec import encode
from deepseek_asgi.pipeline import Pipeline
from deepseek_asgi.repairs.rule import ASK
from deepseek_asgi.repairs.table import TABLE

__all__ = ["Finding", "run"]


async def run(pipeline: Pipeline, model: str) -> list[Finding]:
    """Make every probe. Raise if even a plain request fails, since a refusal then means nothing."""
    async with pipeline.start(CHAT.name) as plain:
        await plain.prepare(CHAT, encode({"model": model, "messages": [ASK], "max_tokens": 1}))
        await plain.result()
    findings = [await repairs.probe(pipeline, rule, model) for rule in TABLE]
    findings.append(await files.probe(pipeline))
    findings.append(await search.probe(pipeline))
    return findings
