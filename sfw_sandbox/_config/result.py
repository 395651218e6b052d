"""How a command ended."""

from __future__ import annotations

from .errors import LauncherError, NoDirectoryError, SandboxError, UnknownUserError
from .limits import Limits
from .value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from typing_extensions import Self

REPORT_VERSION = 1
STREAMS = ("stdout", "stderr")
CANNOT_EXECUTE, NOT_FOUND = 126, 127
RAISE_TIMEOUT = "; raise --timeout"
EXIT_CODES = {"timeout": 124, "error": 125, "memory": 137, "cpu": 152, "output": 153, "disk": 153}

# What a job can lack in order to start. It chooses the exception, and is in no report.
_ERRORS = {None: LauncherError, "user": UnknownUserError, "directory": NoDirectoryError}


class Verdict(Value):
    status: str
    exit_code: int
    signal: int | None = None
    message: str | None = None
    _lacked: str | None = None


def ended_by(status: str, message: str) -> Verdict:
    """The verdict when the launcher ended the run."""
    return Verdict(status, EXIT_CODES[status], None, message)


def signaled(number: int, message: str | None = None) -> Verdict:
    return Verdict("signaled", 128 + number, number, message)


class Fetched(bytes):
    """The content of a file that a job left."""

    executable = False


class Result(Value):
    """The verdict on one command, under the names that `--report` uses.

    status: "exited", "signaled", "timeout", "memory", "cpu", "output", "disk" or "error".
    stdout, stderr: what was captured, as bytes, or as str after `text=True`.
    denied_hosts: with `allow_net`, each "host:port" that was refused. The port is 0 for a name
        that was only looked up.
    contacted_hosts: with `allow_net`, each "host:port" that was reached.
    changes: with `cow`, the change set's `id` and counts, if anything changed.
    trace: with `trace`, the lists `refused`, `programs`, `connections` and `summary`.
    truncated: whether output was dropped, under `on_max_output="truncate"`.
    files: with `fetch`, the content of each file by its path. It can be passed on as `files`.
    kept_out: the host's paths that were hidden, or shown without their credentials, if any.
    secrets: for each, how often it was `used` at each place, and where its placeholder was
        `also_sent_to`.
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
    trace: dict[str, Any] | None = None
    contacted_hosts: Sequence[str] | None = None
    truncated: bool = False
    files: dict[str, Fetched] | None = None
    kept_out: Sequence[str] | None = None
    secrets: dict[str, Any] | None = None
    _lacked: str | None = None

    @property
    def ok(self) -> bool:
        """Whether the command exited by itself with code 0."""
        return self.status == "exited" and self.exit_code == 0

    def to_dict(self) -> dict[str, Any]:
        """The object that `--report` writes. It holds no output."""
        report: dict[str, Any] = {"version": REPORT_VERSION, "id": self.id}
        names = (name for name in Result._fields if name not in (*STREAMS, "_lacked"))
        report |= {name: getattr(self, name) for name in names}
        report |= {"limits": self.limits and self.limits._asdict(), "hints": list(self.hints)}
        if self.files:
            from base64 import b64encode

            report["files"] = {
                path: {"content_b64": b64encode(file).decode(), "executable": file.executable}
                for path, file in self.files.items()
            }
        return without_absent_parts(report)

    def _is_launchers_failure(self) -> bool:
        return self.status == "error"

    def _decoded(self) -> Self:
        stdout, stderr = (data.decode(errors="replace") for data in (self.stdout, self.stderr))
        return self.replace(stdout=stdout, stderr=stderr)

    def _delivered(self, check: bool = False, text: bool = False) -> Self:
        """The API's rule: the launcher's own failure raises, and the command's does on request."""
        if self._is_launchers_failure():
            raise _ERRORS[self._lacked](self.message)
        result = self._decoded() if text else self
        if check and not result.ok:
            raise CommandError(result)
        return result


class CommandError(SandboxError):
    """A command run with `check=True` did not succeed. `result` holds what it produced."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.message or f"the command exited with code {result.exit_code}")
        self.result = result

    def __reduce__(self) -> tuple[type[CommandError], tuple[Result]]:
        return type(self), (self.result,)


def without_absent_parts(report: dict[str, Any]) -> dict[str, Any]:
    """A feature's part is there only if the feature was used."""
    optional = {"denied_hosts", "contacted_hosts", "changes", "trace", "ports", "files"}
    optional |= {"sandbox", "kept_out", "secrets", "allow_net"}
    return {name: part for name, part in report.items() if part is not None or name not in optional}


def from_report(report: dict[str, Any]) -> Result:
    return Result._from_fields(report, limits=report.get("limits") and Limits(**report["limits"]))


def failed(message: str) -> Result:
    """The result of a run that the launcher could not carry out."""
    return Result(**ended_by("error", message)._asdict())
