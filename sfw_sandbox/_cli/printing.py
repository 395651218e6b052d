"""The launcher's own words. They go to stderr, so that stdout stays the command's."""

from __future__ import annotations

import os
import select

from .._config.errors import ConflictError, SandboxError, UnknownIdError, printable
from .._sys import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._config.result import Result

_MOST_LINES = 10


def say(text: str) -> None:
    line = f"sfw-sandbox: {printable(text)}\n".encode(errors="replace")
    try:
        # With `2>&1` into a stalled reader, the verdict must not wait for ever on its message.
        if system.poll({2: select.POLLOUT}, 1):
            os.write(2, line)
    except OSError:
        return


def notify(text: str, *, quiet: bool) -> None:
    if not quiet:
        say(text)


def say_some(what: str, lines: list[str]) -> None:
    for line in lines[:_MOST_LINES]:
        say(f"{what} {line}")
    if len(lines) > _MOST_LINES:
        say(f"{what} {len(lines) - _MOST_LINES} more; --json lists them all")


def counted(changes: dict[str, Any]) -> str:
    """One commit is a dozen of git's own files, which `apply` does not count either."""
    files = changes["count"] - changes.get("history", 0)
    if not files and changes["count"]:
        return "changes to git's history"
    return f"{files} change" + ("" if files == 1 else "s")


def announce_changes(changes: dict[str, Any] | None) -> None:
    if changes and changes.get("incomplete"):
        say(
            f"warning: the change set {changes['id']} is INCOMPLETE, and `apply` will refuse it: "
            + changes["incomplete"]
        )
    elif changes:
        count = counted(changes)
        if changes.get("is_live"):
            say(f"{count} waiting to be applied; see `sfw-sandbox diff --summary`, then `apply`")
        else:
            say(f"{count} kept; see `sfw-sandbox diff {changes['id']}`, then `apply` or `rm`")


def failure_fields(error: SandboxError) -> dict[str, Any]:
    if isinstance(error, ConflictError):
        return {"error": "conflict", "message": str(error), "paths": error.paths}
    kind = "unknown_id" if isinstance(error, UnknownIdError) else "failed"
    return {"error": kind, "message": str(error)}


def print_json(value: object) -> None:
    from .._serve.encoding import json_pieces

    for piece in json_pieces(value, indent=2 if os.isatty(1) else None):
        print(piece, end="", flush=True)


def explain(
    result: Result, *, stats: bool = False, quiet: bool = False, is_reported: bool = False
) -> None:
    """Say how a run ended, unless it speaks for itself. `is_reported`: it goes out as JSON too."""
    if result.message:
        say(result.message)
    if result.trace and not quiet and (os.isatty(2) or not is_reported):
        for line in result.trace["summary"]:
            say(f"trace: {line}")
    if not quiet and os.isatty(2):
        for hint in result.hints:
            say(f"hint: {hint}")
    if result.truncated:
        notify("output was dropped at the limit; raise --max-output to keep it", quiet=quiet)
    announce_changes(result.changes)
    if stats:
        say(
            f"{result.status} {result.exit_code}, {result.wall_seconds:.2f}s wall, "
            f"{result.cpu_seconds:.2f}s CPU, {result.peak_memory_mib:.0f} MiB peak memory, "
            f"{result.stdout_bytes + result.stderr_bytes} bytes of output"
        )
