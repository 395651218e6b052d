"""How to tell that a task's service is ready."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from .. import SandboxError


class _Recorded(BaseModel):
    """An image's `Healthcheck`, whose times are in nanoseconds."""

    Test: list[str] | None = None
    Interval: int = 0
    Timeout: int = 0
    StartPeriod: int = 0
    Retries: int = 0


@dataclass(frozen=True)
class Health:
    """`argv` succeeds once the service is ready, and is empty for no check. Times are seconds."""

    argv: Sequence[str]
    interval: float
    timeout: float
    start_period: float
    retries: int

    @classmethod
    def of(
        cls, test: Sequence[str], interval: float, timeout: float, start_period: float, retries: int
    ) -> Health:
        """From Docker's form, in which 0 means the default. Raises ValueError."""
        kind, *words = test or ["NONE"]
        if kind != "NONE" and not (kind in ("CMD", "CMD-SHELL") and words):
            raise ValueError("healthcheck.test has no command; start it with CMD or CMD-SHELL")
        argv = {"CMD": words, "CMD-SHELL": ["/bin/sh", "-c", " ".join(words)]}.get(kind, [])
        return cls(argv, interval or 30, timeout or 30, start_period, retries or 3)

    @classmethod
    def of_image(cls, recorded: object) -> Health:
        try:
            check = _Recorded.model_validate(recorded or {})
            interval, timeout, start = check.Interval, check.Timeout, check.StartPeriod
            return cls.of(
                check.Test or (), interval / 1e9, timeout / 1e9, start / 1e9, check.Retries
            )
        except (ValidationError, ValueError, OverflowError):
            raise SandboxError("the image's HEALTHCHECK is malformed; build it again") from None
