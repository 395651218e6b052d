"""The launcher's own failures, and making outside text safe to print."""

from __future__ import annotations


class SandboxError(Exception):
    """The launcher failed, as opposed to the command. The message names the cause and the fix."""


class SetupError(SandboxError):
    """This machine is not ready to run a sandbox. `doctor` shows the two parts apart."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"


class LauncherError(SandboxError):
    """No fault of the job's. Its message may name the host's paths."""


class UnknownUserError(LauncherError):
    """A job or a transfer asked for a user or a group that the image does not have."""


class NoDirectoryError(LauncherError):
    """A job could not enter its working directory."""


class TooLargeError(SandboxError):
    """A transfer of files is over its limit of size or number."""


class UnknownIdError(SandboxError):
    """No run, sandbox or change set has this id."""


class WaitTimeoutError(SandboxError, TimeoutError):
    """A background run did not end in time. It is still running."""


class ConflictError(SandboxError):
    """A change set was not applied, because of what the host now has at `paths`."""

    def __init__(self, message: str, paths: list[str] | None = None) -> None:
        super().__init__(message)
        self.paths = paths or []


def printable(text: str) -> str:
    """The text on one line, with nothing in it that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def shortened(text: str, most: int = 512) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def first_few(names: list[str], most: int) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _escape(char: str) -> str:
    if 0xDC80 <= ord(char) <= 0xDCFF:  # A byte that is not UTF-8.
        return f"\\x{ord(char) - 0xDC00:02x}"
    return char.encode("unicode_escape").decode()


def describe_failure(error: Exception) -> str:
    """One line for any exception that ends up in front of a user."""
    if isinstance(error, SandboxError):
        return str(error)
    if isinstance(error, OSError):
        return f"{describe(error)}; check the path, its rights and the free space"
    return f"internal error ({error!r}); please report it with the command line"


def describe(error: OSError) -> str:
    reason = error.strerror or str(error)
    if isinstance(error.filename, bytes):
        return f"{error.filename.decode(errors='replace')}: {reason}"
    return f"{error.filename}: {reason}" if isinstance(error.filename, str) else reason


def require_extra(extra: str, *modules: str) -> None:
    import importlib.util

    for module in modules:
        if not importlib.util.find_spec(module):
            raise SandboxError(
                f"this needs the package {module}; install the extra: 'sfw-sandbox[{extra}]'"
            )
