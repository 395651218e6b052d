"""Where the command line starts, and where every failure becomes one line and an exit code."""

from __future__ import annotations

import os
import sys

from .._config.errors import SandboxError, describe_failure
from .._sys import system
from .._wire.signals import signal
from . import printing, recall

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_FAILED = 125


def main() -> NoReturn:
    words = sys.argv[1:]
    if words[:1] in (["run"], ["shell"], ["exec"], ["code"]):
        # Held back until the run can record them as its verdict.
        signal.pthread_sigmask(signal.SIG_BLOCK, system.FORWARDED)
    system.occupy_closed_descriptors()
    code = _guarded(words)
    # Tearing the interpreter down would add a tenth to a warm run, and would wait for any thread
    # that is blocked on our stdio.
    os._exit(code)


def _guarded(words: list[str]) -> int:
    try:
        code = _dispatch(words)
        if sys.stdout:
            sys.stdout.flush()
        return code
    except SandboxError as error:
        printing.say(str(error))
        if "--json" in _before_command(words):
            verdict = {"status": "error", "exit_code": _FAILED}
            printing.print_json(verdict | printing.failure_fields(error))
        return _FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        # Python would try the failed flush again at exit, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        printing.say(describe_failure(error))
        return _FAILED
    except Exception as error:
        # Python's own exit code, 1, would pass for the command's.
        printing.say(describe_failure(error))
        return _FAILED


def _dispatch(words: list[str]) -> int:
    if known := recall.recall(words):
        from .verbs.run import run

        return run(*known)
    from .group import invoke

    return invoke(words)


def _before_command(words: list[str]) -> list[str]:
    return words[: words.index("--")] if "--" in words else words
