"""Standing in for a job in the foreground: its stdio, its terminal and its signals are ours.

This takes over the process's signal handlers, so only the CLI and `reexec` use it.
"""

from __future__ import annotations

import os
import sys
import time

from .._config.result import signaled
from .._sys import system
from .._sys.system import FORWARDED
from .._wire.signals import signal
from . import inputs, outputs
from .io import Io

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .running import RunningJob
    from .terminal import Terminal

# A terminal sends these to a whole process group, and shell scripts count on that.
_TO_GROUP = (signal.SIGINT, signal.SIGQUIT)


class Interrupted(BaseException):
    """A signal arrived before the command started, so it never will."""

    def __init__(self, number: int) -> None:
        self.verdict = signaled(int(number))


class ForegroundIo(Io):
    def __init__(self, capture: bool) -> None:
        self.keeps_output = capture
        self.has_terminal = os.isatty(0)
        self._job: RunningJob | None = None
        self._terminal: Terminal | None = None
        self._held: list[int] | None = None
        self.interrupted = system.Flag()
        for number in FORWARDED:
            # What the caller ignores, as under nohup, stays ignored.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._on_signal)

    def hold_signals(self) -> None:
        """From here on a signal raises nothing by itself, so no clean-up is cut short."""
        self._held = self._held or []

    def raise_if_interrupted(self) -> None:
        if self._held:
            raise Interrupted(self._held[0])

    def streams(self) -> tuple[inputs.Input, list[outputs.Output]]:
        self.raise_if_interrupted()
        # Python notes at start-up which of the three were closed.
        stdin, stdout, stderr = (
            None if stream is None else fd
            for fd, stream in enumerate((sys.__stdin__, sys.__stdout__, sys.__stderr__))
        )
        source: inputs.Input
        if os.isatty(0):
            from .terminal import Terminal, typed_lines

            if os.isatty(1) and not self.keeps_output:
                source = self._terminal = Terminal(0)
            else:
                source = typed_lines(0)
        else:
            source = inputs.Closed() if stdin is None else inputs.from_descriptor(0)
        if self.keeps_output:
            return source, [outputs.Capture(1), outputs.Capture(2)]
        return source, outputs.to_descriptors(stdout, stderr)

    def follow(self, job: RunningJob | None) -> None:
        self._job = job
        if job is None:
            return
        held, self._held = self._held or [], []
        for number in held:
            self._on_signal(number, None)
        if signal.getsignal(signal.SIGTSTP) != signal.SIG_IGN:
            signal.signal(signal.SIGTSTP, lambda number, frame: self._on_suspend())
        if self._terminal:
            job.on_stopped = self._on_job_stopped
            signal.signal(signal.SIGWINCH, lambda number, frame: self._resize())
            self._resize()

    def _on_signal(self, number: int, frame: object) -> None:
        if self._job:
            self._job.send_signal(number, "group" if number in _TO_GROUP else "first")
            self._job.stop_waiting_for_output(signaled(int(number)))
        elif self._held is not None:
            self._held.append(number)
            self.interrupted.set()
        else:
            self._held = []
            raise Interrupted(number)

    def _resize(self) -> None:
        if self._job and self._terminal:
            try:
                self._job.resize(self._terminal.size())
            except OSError:
                return  # Hung up.

    def _on_suspend(self) -> None:
        if self._job:
            self._job.send_signal(signal.SIGSTOP, "group")
            time.sleep(0.05)  # For the worker to act before it is frozen.
            self._suspend(os.getpid())

    def _on_job_stopped(self) -> None:
        if self._terminal and self._terminal.user_asked_to_suspend():
            time.sleep(0.05)  # For an editor's last output, which restores the screen.
            self._suspend(0)
        elif self._job:
            self._job.send_signal(signal.SIGCONT, "group")

    def _suspend(self, target: int) -> None:
        """Stop as the job did. The watchdog stops with us, so the sandbox is frozen meanwhile."""
        job, terminal = self._job, self._terminal
        assert job
        if terminal:
            terminal.restore()
        if job.spec.is_only_job:
            job.handle.suspend()
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        os.kill(target, signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        if job.spec.is_only_job:
            job.handle.resume()
        if terminal:
            terminal.resume()
            self._resize()
        job.send_signal(signal.SIGCONT, "group")
