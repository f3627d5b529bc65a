"""Why the cache missed: compares a prompt with an earlier one. It is imported at first use.

`outline` and `difference` do the comparing. `recent` finds the earlier prompt for the inspector,
and `stored` rebuilds the one that a request names with `comparison_response_id`.
"""

from deepseek_asgi.pipeline.cache_diagnosis.recent import Comparison, RecentPrompts

__all__ = ["Comparison", "RecentPrompts"]
