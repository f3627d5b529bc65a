"""The deadlines for an upstream, and their defaults."""

from dataclasses import dataclass

from deepseek_asgi.errors import ConfigurationError


@dataclass(frozen=True)
class Timeouts:
    """In seconds. `total` is for replies that are not streamed, which show no progress."""

    connect: float = 5
    first_token: float = 600
    between_tokens: float = 120
    total: float = 3600

    def __post_init__(self) -> None:
        for name, seconds in vars(self).items():
            if not isinstance(seconds, int | float) or not seconds > 0:
                raise ConfigurationError(f"{name}_timeout must be a number of seconds above 0.")
