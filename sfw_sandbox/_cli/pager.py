"""Showing long output through the user's pager."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

from .._model.errors import SandboxError

_NOT_FOUND = 127


def show(pieces: Iterable[str]) -> None:
    """As git does it: PAGER is shell text, and an empty one turns paging off."""
    command = os.environ.get("PAGER", "command -v less >/dev/null && exec less || exec cat")
    if not command.strip():
        sys.stdout.writelines(pieces)
        return
    # Ctrl-C is the pager's own key.
    handler = signal.signal(signal.SIGINT, lambda number, frame: None)
    try:
        with (
            suppress(BrokenPipeError),
            subprocess.Popen(
                command,
                shell=True,
                env={"LESS": "FRX", "LV": "-c", **os.environ},
                stdin=subprocess.PIPE,
                encoding=sys.stdout.encoding,
                errors="backslashreplace",
            ) as pager,
        ):
            assert pager.stdin
            pager.stdin.writelines(pieces)
    finally:
        signal.signal(signal.SIGINT, handler)
    if pager.wait() == _NOT_FOUND:
        raise SandboxError(f"cannot start the pager {command}; correct PAGER, or set it to cat")
