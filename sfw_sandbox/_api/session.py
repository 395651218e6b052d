"""An interpreter that keeps its variables."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from .._code import languages, preloading
from .._code.interpreter import Interpreter, python_program
from .._code.results import CodeResult
from .._code.snippets import chosen_program
from .._code.source import source_text
from .._config.errors import SandboxError, printable
from .._config.limits import CODE_DEFAULTS, Limits, parse_limit
from .._config.options import TABLE
from .._config.types import Observer, StrPath
from .._config.units import MIB
from .._daemon.attached import Attached
from .._job.commands import JobOptions
from .._runsc import cancellation

_LOST = "the interpreter was restarted, and its variables are gone"
_START = Limits(timeout=60, max_output=MIB)


class Session:
    """Made by `Sandbox.session`. Calls from several threads take turns."""

    def __init__(
        self,
        source: Attached,
        owner: object,
        lang: str,
        interpreter: StrPath | None,
        options: JobOptions,
    ) -> None:
        self.lang, chosen = languages.named(lang).name, chosen_program(interpreter)
        if self.lang == "python":
            argv = [preloading.python_in(source.plan, chosen), "-c", python_program()]
        elif self.lang == "node":
            argv = [chosen or "node", "-e", languages.runner("session.js")]
        else:
            raise SandboxError(f"a session is for python or node; use run_code for {self.lang}")
        spec = options.spec(source.plan, argv)
        self._limits = spec.with_defaults(**CODE_DEFAULTS).limits
        self._on_max_output = spec.on_max_output
        self._spec = spec.with_choices({"timeout": None, "max_output": None}).replace(
            env={**preloading.VARIABLES, **spec.env},
            kills_leftovers=True,
        )
        self._source = source
        self._owner = owner  # A sandbox ends when its object goes.
        self._process = os.getpid()
        self._turn = threading.Lock()
        self._calls = 0
        self._is_closed = False
        self._is_loss_told = False
        self._start()

    def _start(self) -> None:
        self._interpreter = interpreter = Interpreter(
            self._source, self._spec, self._limits.max_output
        )
        self._finish = weakref.finalize(self, _finish_in, self._process, interpreter)
        result = interpreter.call("", 0, _START, True, {})
        if result.restarted or not result.ok:
            interpreter.close()
            said = result.stderr.decode(errors="replace").strip()[-200:]
            why = result.message or f"{said}; check its interpreter"
            if result.status == "memory":
                why = "the sandbox is out of memory; free some, as in /tmp"
            raise SandboxError(f"cannot start the session: {printable(why)}")

    def _replace_interpreter(self) -> None:
        earlier = self._interpreter
        self._end_interpreter()
        self._is_loss_told = False
        self._start()
        self._interpreter.succeed(earlier)

    def _end_interpreter(self) -> None:
        self._finish()
        self._interpreter.finish()  # Another thread may be in the middle of that.
        self._interpreter.close()

    @contextmanager
    def _taking_a_turn(self) -> Iterator[None]:
        if self._process != os.getpid():
            raise SandboxError("a session belongs to the process that made it; make another")
        while not self._turn.acquire(timeout=0.05):
            cancellation.sleep(0)
        try:
            if self._is_closed:
                raise SandboxError("the session is closed; make a new one")
            yield
        finally:
            self._turn.release()

    def run(
        self,
        code: str | bytes,
        *,
        timeout: float | str | None = None,
        on_max_output: str | None = None,
        check: bool = False,
        text: bool = False,
        on_stdout: Observer | None = None,
        on_stderr: Observer | None = None,
    ) -> CodeResult:
        """Run code, and give its last expression, its output and what it displayed.

        The output starts with whatever was written since the last call.
        An exception is exit code 1, with the traceback in `stderr`. At the timeout, by default
        30 s, the code is interrupted. If it does not stop, the result has `restarted`.
        """
        source, limits = source_text(code, self.lang), self._limits
        if timeout is not None:
            limits = limits.replace(timeout=parse_limit("timeout", timeout, "timeout"))
        drops = TABLE["on_max_output"].checked(on_max_output or self._on_max_output) == "truncate"
        with self._taking_a_turn():
            is_loss_news = self._interpreter.has_ended and not self._is_loss_told
            if self._interpreter.has_ended:
                self._replace_interpreter()
            self._calls += 1
            observers = {1: on_stdout, 2: on_stderr}
            result = self._interpreter.call(source, self._calls, limits, drops, observers)
            self._is_loss_told = result.restarted
        if result.restarted or is_loss_news:
            message = "; ".join(filter(None, (result.message, _LOST)))
            result = result.replace(restarted=True, message=message)
        return result._delivered(check, text)

    def restart(self) -> None:
        """Forget all variables, ending any call that is running. Open files are flushed."""
        self._finish()
        with self._taking_a_turn():
            self._replace_interpreter()

    def close(self) -> None:
        """Flush open files, and end the interpreter and all that it started. Safe to repeat."""
        self._is_closed = True
        if self._process == os.getpid():
            self._finish()
            with self._turn:
                self._end_interpreter()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _finish_in(process: int, interpreter: Interpreter) -> None:
    if process == os.getpid():
        interpreter.finish()
