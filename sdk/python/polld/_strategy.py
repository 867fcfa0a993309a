import random
from typing import Any

from typing_extensions import TypedDict, Unpack


class _Fields(TypedDict, total=False):
    initial_interval: float
    max_interval: float
    multiplier: float
    jitter: bool
    max_wait: float | None
    max_attempts: int | None


_LEAST = {"initial_interval": 0.1, "max_interval": 0.1, "multiplier": 1, "max_wait": 1, "max_attempts": 1}


class PollingStrategy:
    """Exponential backoff, in seconds. Only the fields that you give are sent, so a preset keeps its others."""

    initial_interval: float = 1.0
    max_interval: float = 30.0
    multiplier: float = 2.0
    jitter: bool = True
    max_wait: float | None = 600.0
    max_attempts: int | None = None

    def __init__(self, **fields: Unpack[_Fields]) -> None:
        for name, value in fields.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _Fields.__annotations__:
            raise TypeError(f"PollingStrategy has no `{name}`; for a strategy's other fields, give a dict")
        is_lifted = value is None and name in ("max_wait", "max_attempts")
        if name in _LEAST and not is_lifted and not (isinstance(value, int | float) and value >= _LEAST[name]):
            raise ValueError(f"{name} must be a number, at least {_LEAST[name]}")
        super().__setattr__(name, value)

    def next_interval(self, attempt: int) -> float:
        """The sleep after pending reply number `attempt`, from 0."""
        try:
            interval = min(self.initial_interval * float(self.multiplier) ** attempt, self.max_interval)
        except OverflowError:
            interval = self.max_interval
        return float(interval * random.uniform(0.5, 1.5) if self.jitter else interval)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PollingStrategy) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"PollingStrategy({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"
