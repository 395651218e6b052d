"""How a command ended."""

from __future__ import annotations

from .limits import Limits
from .value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, TypeVar

    AnyResult = TypeVar("AnyResult", bound="Result")

REPORT_VERSION = 1
EXIT_CODES = {"timeout": 124, "error": 125, "memory": 137, "cpu": 152, "output": 153}


class Verdict(Value):
    status: str
    exit_code: int
    signal: int | None = None
    message: str | None = None


def ended_by(status: str, message: str) -> Verdict:
    """The verdict when the launcher ended the run."""
    return Verdict(status, EXIT_CODES[status], None, message)


def signaled(number: int, message: str | None = None) -> Verdict:
    return Verdict("signaled", 128 + number, number, message)


class Result(Value):
    """The verdict on one command, under the names that `--report` uses.

    status: "exited", "signaled", "timeout", "memory", "cpu", "output" or "error".
    stdout, stderr: what was captured, as bytes, or as str after `text=True`.
    denied_hosts: with `allow_net`, each "host:port" that was refused.
    changes: with `cow`, the change set's `id` and counts, if anything changed.
    """

    status: str
    exit_code: int
    signal: int | None = None
    message: str | None = None
    id: str | None = None
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_memory_mib: float = 0.0
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    limits: Limits | None = None
    hints: Sequence[str] = ()
    denied_hosts: Sequence[str] | None = None
    changes: dict[str, Any] | None = None
    stdout: Any = b""
    stderr: Any = b""

    @property
    def ok(self) -> bool:
        """Whether the command exited by itself with code 0."""
        return self.status == "exited" and self.exit_code == 0

    def to_dict(self) -> dict[str, Any]:
        """The object that `--report` writes. It holds no output."""
        report: dict[str, Any] = {"version": REPORT_VERSION, "id": self.id}
        report |= {name: getattr(self, name) for name in Result._fields[:-2]}
        report |= {"limits": self.limits and self.limits._asdict(), "hints": list(self.hints)}
        for name in ("denied_hosts", "changes"):
            if report[name] is None:
                del report[name]
        return report


def from_report(report: dict[str, Any]) -> Result:
    fields = {name: report[name] for name in Result._fields if name in report}
    fields["limits"] = report.get("limits") and Limits(**report["limits"])
    return Result(**fields)


def failed(message: str) -> Result:
    """The result of a run that the launcher could not carry out."""
    return Result(**ended_by("error", message)._asdict())
