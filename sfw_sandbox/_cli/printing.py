"""The launcher's own words. They go to stderr, so that stdout stays the command's."""

from __future__ import annotations

import os
import select

from .._launch import system
from .._policy.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._policy.result import Result


def say(text: str) -> None:
    line = f"sfw-sandbox: {printable(text)}\n".encode(errors="replace")
    try:
        # With `2>&1` into a stalled reader, the verdict must not wait for ever on its message.
        if system.poll({2: select.POLLOUT}, 1):
            os.write(2, line)
    except OSError:
        return


def print_json(value: object) -> None:
    import json

    print(json.dumps(value, indent=2 if os.isatty(1) else None))


def explain(result: Result, *, stats: bool = False, quiet: bool = False) -> None:
    """Say how a run ended, unless it speaks for itself."""
    if result.message:
        say(result.message)
    if not quiet and os.isatty(2):
        for hint in result.hints:
            say(f"hint: {hint}")
    if stats:
        say(
            f"{result.status} {result.exit_code}, {result.wall_seconds:.2f}s wall, "
            f"{result.cpu_seconds:.2f}s CPU, {result.peak_memory_mib:.0f} MiB peak memory, "
            f"{result.stdout_bytes + result.stderr_bytes} bytes of output"
        )
