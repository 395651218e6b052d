"""A session's interpreter: one long job, which takes calls in turn."""

import select
import signal
import threading
import time
from functools import partial
from typing import Any, cast

from .._config.errors import SandboxError
from .._config.limits import Limits
from .._config.result import Result, Verdict, signaled
from .._config.types import Observer
from .._config.units import MIB
from .._job import feeding, verdicts
from .._job.execute import execute
from .._job.io import Io
from .._job.outputs import TAIL, Budget, Output
from .._job.running import RunningJob
from .._job.sources import Source
from .._runsc import cancellation
from .._runsc.lease import Ending
from .._runsc.plan import JobSpec
from .._sys import system
from .backlog import Backlog
from .calls import REPLIES, Call
from .languages import runner
from .results import CodeResult

_REQUESTS = 4
# From an interrupt until the interpreter is given up.
_PATIENCE = 2.0
# From the end of its requests until the same.
_CLOSING_PATIENCE = 5.0
_NEVER = float("inf")
_CANCELLED = signaled(int(signal.SIGINT), "the call was interrupted")
_CLOSED = signaled(int(signal.SIGINT), "the session was ended during the call")


def python_program() -> str:
    parts = ("session", "session.lines", "session.packages", "session.closing")
    return "\n".join((*(runner(f"{part}.py") for part in parts), "serve()"))


class Interpreter(Io):
    def __init__(self, source: Source, spec: JobSpec, max_output: int | None) -> None:
        super().__init__(None, [Output([n], partial(self._take, n)) for n in (1, 2)])
        self._source = source
        self._requests = feeding.OpenPipe()
        self.more_inputs = {_REQUESTS: self._requests}
        self.more_outputs = [Output([REPLIES], self._take_reply)]
        self._stop, self._wake = system.Flag(), system.Flag()
        self._call: Call | None = None
        self._backlogs = {n: Backlog(max_output) for n in (1, 2)}
        # Each keeps a stream in order while a call takes over its backlog.
        self._locks = {n: threading.Lock() for n in (1, 2)}
        self._is_finishing = False
        self._job: RunningJob | None = None
        self.ending: Result | None = None
        self._task = system.Task(partial(self._run, spec), self._wake.set)
        while not (self._job or self._task.done):
            system.readable(self._wake.fd, None)
        if self._task.error:
            raise self._task.error

    def _run(self, spec: JobSpec) -> None:
        with cancellation.Scope(self._stop), self._source.acquire() as lease:
            lease.exits.callback(self._let_go)
            self.ending = execute(lease, spec, self)

    def _let_go(self) -> None:
        """The outputs refer back to us, and would keep descriptors open until a collection."""
        self._outputs = self.more_outputs = ()

    def follow(self, job: RunningJob | None) -> None:
        self._job = job
        self._wake.set()

    def _take(self, stream: int, chunk: bytes) -> None:
        with self._locks[stream]:
            call = self._call
            self._backlogs[stream].add(call.take(stream, chunk) if call else chunk)

    def _take_reply(self, chunk: bytes) -> None:
        if call := self._call:
            call.take(REPLIES, chunk)

    def _begin(self, call: Call) -> None:
        with self._locks[1], self._locks[2]:
            for stream, backlog in self._backlogs.items():
                call.begin_with(stream, *backlog.take())
            self._call = call

    def succeed(self, earlier: "Interpreter") -> None:
        """Take over the last words of one that has ended, for the next call."""
        with self._locks[1], self._locks[2]:
            self._backlogs = earlier._backlogs

    @property
    def has_ended(self) -> bool:
        return self._task.done

    def finish(self) -> None:
        """Interrupt any call, and let the interpreter write out its files. From any thread."""
        self._is_finishing = True
        self._requests.close()
        self._wake.set()
        self._task.join(_CLOSING_PATIENCE)
        if self._job:
            self._stop.set()

    def close(self) -> None:
        """End it at once, and wait until what it wrote is stored."""
        if self._job:
            self._stop.set()
        self._task.join()

    def call(
        self,
        code: str,
        number: int,
        limits: Limits,
        truncates: bool,
        observers: dict[int, Observer | None],
    ) -> CodeResult:
        budget, job = Budget(limits.max_output, truncates=truncates), self._job
        call = Call(code, number, budget, observers, self._wake.set)
        with self._source.acquire() as lease:
            meter = lease.handle.meter
            began, cpu_before = time.monotonic(), meter.cpu_seconds(look_again=False)
            if job:
                job.watchdog.peak = meter.memory_bytes()
            cut_short = self._see_through(call, limits)
            stdout, stderr = bytes(call.data[1]), bytes(call.data[2])
            result = CodeResult(
                **self._outcome(call, cut_short),
                id=self.ending.id if self.ending else None,
                wall_seconds=round(time.monotonic() - began, 3),
                cpu_seconds=round(meter.cpu_seconds(look_again=False) - cpu_before, 3),
                peak_memory_mib=round(job.watchdog.peak / MIB, 1) if job else 0.0,
                stdout=stdout,
                stderr=stderr,
                stdout_bytes=len(stdout),
                stderr_bytes=len(stderr),
                limits=limits,
                truncated=call.has_gap or (truncates and budget.exceeded),
            )
            if job and not (self.has_ended or result.restarted):
                ending = Ending(job.spec, b"\n".join((stdout[-TAIL:], stderr[-TAIL:])))
                return cast(CodeResult, lease.conclude(result, ending))
        return result

    def _see_through(self, call: Call, limits: Limits) -> Verdict | None:
        """Why the call was cut short, if it was. However this ends, the call is over."""
        deadline = time.monotonic() + (limits.timeout or _NEVER)
        try:
            self._begin(call)
            pipe = self._requests.borrow()
            is_sent = pipe is not None and feeding.feed(
                pipe, call.request, lambda: time.monotonic() < deadline
            )
            if not (is_sent or self._is_finishing):
                self.close()
            cut_short = self._wait(call, limits, deadline)
        finally:
            if not call.is_answered and (job := self._job):
                job.send_signal(signal.SIGINT, "group")
                self._wait(call, None, time.monotonic() + _PATIENCE)
            if not call.is_answered:
                self.close()
            self._call = None
        if call.error:
            raise call.error
        if cut_short is _CANCELLED:
            raise SandboxError("cancelled")
        return cut_short

    def _wait(self, call: Call, limits: Limits | None, deadline: float) -> Verdict | None:
        """Without `limits`, only the deadline ends the wait for an answer."""
        cancel = cancellation.current() if limits else None
        waited = dict.fromkeys((self._wake.fd, *([cancel.fd] if cancel else [])), select.POLLIN)
        while True:
            self._wake.clear()
            is_over = call.is_answered or self.has_ended or call.has_flooded
            if limits and call.budget.exceeded and not call.budget.truncates:
                return verdicts.too_much_output(limits)
            if limits and self._is_finishing and not call.is_answered:
                return _CLOSED
            if is_over:
                return None
            if limits and (call.error or (cancel and cancel.is_set)):
                return _CANCELLED
            if time.monotonic() >= deadline:
                return verdicts.timed_out(limits) if limits else None
            system.poll(waited, deadline - time.monotonic())

    def _outcome(self, call: Call, cut_short: Verdict | None) -> dict[str, Any]:
        verdict = cut_short._asdict() if cut_short else {}
        if cut_short is _CLOSED:
            return verdict | {"restarted": True}
        if call.is_answered:
            try:
                return {"status": "exited", **call.reply(), **verdict}
            except ValueError:
                self.close()
        if self._task.error:
            raise self._task.error
        assert self.ending
        verdict = verdict or Verdict._from_fields(self.ending._asdict())._asdict()
        return verdict | {"restarted": True, "hints": self.ending.hints}
