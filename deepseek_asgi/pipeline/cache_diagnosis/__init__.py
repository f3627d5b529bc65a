"""Why the cache missed: compares a prompt with an earlier one. It is imported at first use.

`outline` and `difference` do the comparing. For the inspector, `recent` keeps earlier prompts and
`lineage` chooses among them. `stored` rebuilds the one that a request names with
`comparison_response_id`.
"""

from deepseek_asgi.pipeline.cache_diagnosis.recent import Comparison, RecentPrompts

__all__ = ["Comparison", "RecentPrompts"]
