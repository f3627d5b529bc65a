"""The check itself. It also runs as a script, so it imports nothing from the package."""

import sys
from typing import Any

import jsonschema_rs
import msgspec

MAX_REASON_LENGTH = 500


def validation_error(schema: Any, text: str) -> str | None:
    """Return what is wrong with the text, or None if it is JSON that fits the schema."""
    try:
        validator = jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)
        validator.validate(msgspec.json.decode(text))
    except jsonschema_rs.ValidationError as error:
        place = "/".join(map(str, error.instance_path))
        return f"at /{place}, {error.message}"[:MAX_REASON_LENGTH]
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        return f"it is not plain JSON ({error})"[:MAX_REASON_LENGTH]
    return None


if __name__ == "__main__":
    schema, text = msgspec.json.decode(sys.stdin.buffer.read())
    sys.stdout.buffer.write(msgspec.json.encode(validation_error(schema, text)))
