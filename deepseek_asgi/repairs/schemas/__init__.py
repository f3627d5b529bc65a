"""JSON Schema: checking and repairing a caller's schemas, and validating values against them.

`jsonschema_rs` holds the GIL and can't be interrupted. Compiling or applying a whole schema can
take it minutes, or overflow its stack. So it is given only pieces whose cost is known: the
metaschema, one pattern, or the simple keywords of one subschema. References and the keywords that
hold subschemas are followed here, where the work can be counted and stopped.

Loading the library takes about 5 MiB, so each function that calls it imports it. A gateway that is
sent no schema never does.
"""

from deepseek_asgi.repairs.schemas.checker import SchemaChecker, blaming
from deepseek_asgi.repairs.schemas.limits import TooCostly, check_size
from deepseek_asgi.repairs.schemas.validation import Validation

__all__ = ["SchemaChecker", "TooCostly", "Validation", "blaming", "check_size"]
