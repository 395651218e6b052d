"""Standing in for a job in the foreground: its stdio, its terminal and its signals are ours.

This takes over the process's signal handlers, so only the CLI and `reexec` use it.
"""

from __future__ import annotations

import os
import sys
import time

from .._model.result import signaled
from .._sys import system
from .._wire.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import inputs, outputs
    from .process import RunningJob
    from .terminal import Terminal

FORWARDED = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT),
    *(signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2),
)
# A terminal sends these to a whole process group, and shell scripts count on that.
_TO_GROUP = (signal.SIGINT, signal.SIGQUIT)


class Interrupted(BaseException):
    """A signal arrived before the command started, so it never will."""

    def __init__(self, number: int) -> None:
        self.verdict = signaled(int(number))


def occupy_closed_descriptors() -> None:
    """Keep the files that we open from becoming our own stdin, stdout or stderr."""
    while (fd := os.open("/dev/null", os.O_RDWR)) <= 2:
        pass
    os.close(fd)


def accept_signals() -> None:
    """Let in the signals that were blocked while the launcher started up."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, FORWARDED)


class Foreground:
    def __init__(self) -> None:
        self._process: RunningJob | None = None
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

    def check(self) -> None:
        if self._held:
            raise Interrupted(self._held[0])

    def streams(self, *, captured: bool) -> tuple[inputs.Input, list[outputs.Output]]:
        from . import inputs, outputs  # Not before the boot has been started.

        # Python notes at start-up which of the three were closed.
        stdin, stdout, stderr = (
            None if stream is None else fd
            for fd, stream in enumerate((sys.__stdin__, sys.__stdout__, sys.__stderr__))
        )
        source: inputs.Input
        if os.isatty(0) and os.isatty(1) and not captured:
            from .terminal import Terminal

            source = self._terminal = Terminal(0)
        else:
            source = inputs.Closed() if stdin is None else inputs.from_descriptor(0)
        if captured:
            return source, [outputs.Capture(1), outputs.Capture(2)]
        return source, outputs.to_descriptors(stdout, stderr)

    def attach(self, process: RunningJob) -> None:
        self._process = process
        held, self._held = self._held or [], []
        for number in held:
            self._on_signal(number, None)
        if signal.getsignal(signal.SIGTSTP) != signal.SIG_IGN:
            signal.signal(signal.SIGTSTP, lambda number, frame: self._on_suspend())
        if self._terminal:
            process.on_stopped = self._on_job_stopped
            signal.signal(signal.SIGWINCH, lambda number, frame: self._resize())
            self._resize()

    def detach(self) -> None:
        self._process = None

    def _on_signal(self, number: int, frame: object) -> None:
        if self._process:
            self._process.send_signal(number, "group" if number in _TO_GROUP else "first")
            self._process.stop_waiting_for_output(signaled(int(number)))
        elif self._held is not None:
            self._held.append(number)
            self.interrupted.set()
        else:
            self._held = []
            raise Interrupted(number)

    def _resize(self) -> None:
        if self._process and self._terminal:
            try:
                self._process.resize(self._terminal.size())
            except OSError:
                return  # Hung up.

    def _on_suspend(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGSTOP, "group")
            time.sleep(0.05)  # For the worker to act before it is frozen.
            self._suspend(os.getpid())

    def _on_job_stopped(self) -> None:
        if self._terminal and self._terminal.user_asked_to_suspend():
            time.sleep(0.05)  # For an editor's last output, which restores the screen.
            self._suspend(0)
        elif self._process:
            self._process.send_signal(signal.SIGCONT, "group")

    def _suspend(self, target: int) -> None:
        """Stop as the job did. The watchdog stops with us, so the sandbox is frozen meanwhile."""
        process, terminal = self._process, self._terminal
        assert process
        if terminal:
            terminal.restore()
        if process.job.alone:
            process.handle.freeze(True)
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        os.kill(target, signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        process.handle.freeze(False)
        if terminal:
            terminal.resume()
            self._resize()
        process.send_signal(signal.SIGCONT, "group")
