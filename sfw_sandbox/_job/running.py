"""A running job as the host sees it: its streams, its deadline and its one verdict."""

from __future__ import annotations

import os
import select
import time

from .._config.result import Result, Verdict, ended_by, signaled
from .._config.units import MIB
from .._sys import forking, system
from .._sys.cpython import sockets
from .._wire import messages
from .._wire.signals import signal
from . import verdicts
from .orders import order_for
from .outputs import Budget
from .watchdog import Watchdog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from .._runsc.handle import Handle
    from .._runsc.plan import JobSpec
    from .._wire.shapes import Order
    from .inputs import Input
    from .outputs import Output

# How long the worker gets to carry out a KILL before the whole sandbox is killed instead.
_KILL_PATIENCE = 2.0
# How long the last output may take to be delivered once a run has been cut short.
_DRAIN_SECONDS = 0.5
# How far over its memory limit a sandbox may go while it is ended gently, to save its changes.
_MEMORY_OVERRUN = 64 * MIB
_NEVER = float("inf")


class RunningJob:
    """Making it starts the job, and `wait` sees it through.

    `send_signal` and `resize` may be called from any thread, or from a signal handler.
    """

    def __init__(
        self, handle: Handle, spec: JobSpec, inputs: Mapping[int, Input], outputs: Sequence[Output]
    ) -> None:
        self.handle = handle
        self.spec = spec
        self.outputs = outputs
        self.on_started: Callable[[], None] = lambda: None
        self.on_stopped: Callable[[], None] = lambda: None
        # Asked after each poll, with any verdict of the watchdog's. Its answer is what counts.
        self.review: Callable[[Verdict | None], Verdict | None] | None = None
        self.memory_overrun = _MEMORY_OVERRUN
        self._is_measuring = False
        self.could_not_start = False
        self.left_files = False
        self.watchdog = Watchdog(handle.meter, spec, handle.boot)
        self._inputs = inputs
        self._budget = Budget(spec.limits.max_output, truncates=spec.on_max_output == "truncate")
        self._events = messages.EventDecoder()
        self._wake, self._abandoned = system.Flag(), system.Flag()
        self._pumps: list[system.Task] = []
        # Why the launcher ended the job, and how the worker says that it ended. The first wins.
        self.cut_short: Verdict | None = None
        self._reported: Verdict | None = None
        self._if_undelivered: Verdict | None = None
        self._over = False
        self._deadline = _NEVER
        self._next_step: tuple[float, Callable[[], None]] | None = None
        self._control, inner = forking.private_socket_pair(sockets.SOCK_STREAM)
        self._began = time.monotonic()
        try:
            self._start(inner.detach())
        except BaseException:
            self._release()
            raise
        self._deadline = self._began + (spec.limits.timeout or _NEVER)

    def _start(self, control: int) -> None:
        passed = [control]
        try:
            order = order_for(self.spec, self.handle.id, self._inputs, self.outputs)
            for source in self._inputs.values():
                if (fd := source.open()) is not None:
                    passed.append(fd)
                    if self.handle.boot.image:
                        _open_to_all(fd)
            readers = []
            try:
                for _ in self.outputs:
                    reader, writer = forking.private_pipe()
                    readers.append(reader)
                    passed.append(writer)
                self._send_job(passed, order)
            finally:
                self._pumps = list(map(self._pump, self.outputs, readers))
        finally:
            for fd in passed:
                os.close(fd)

    def _send_job(self, descriptors: list[int], order: Order) -> None:
        try:
            self.handle.request(messages.JOB, descriptors)
            self._control.settimeout(10)
            self._control.sendall(messages.encode_order(("start", order)), sockets.MSG_NOSIGNAL)
        except OSError:
            self.handle.kill()  # Dead already, or its worker takes no orders.
        self._control.setblocking(False)

    def _pump(self, output: Output, pipe: int) -> system.Task:
        budget, abandoned = self._budget, self._abandoned
        output.may_pass = self.handle.lets_out

        def work() -> None:
            try:
                output.pump(pipe, budget, abandoned)
            finally:
                os.close(pipe)

        return system.Task(work, self._wake.set)

    def order(self, *order: object) -> None:
        try:
            self._control.send(messages.encode_order(order), sockets.MSG_NOSIGNAL)
        except OSError:
            return  # The job is over, or the worker is stuck and a deadline will deal with it.

    def send_signal(self, number: int, scope: str) -> None:
        """`scope` is "first" (process), "group" or "all"."""
        self.order("signal", int(number), scope)

    def resize(self, size: bytes) -> None:
        self.order("resize", size)

    def stop_waiting_for_output(self, verdict: Verdict) -> None:
        """If only undelivered output is left, give up on it soon, with this verdict."""
        if self._over:
            self._if_undelivered = verdict
            self._after(_DRAIN_SECONDS, self._give_up)

    def _give_up(self) -> None:
        self.cut_short = self.cut_short or self._if_undelivered
        self._abandoned.set()

    def wait(self, cancel: system.Flag | None = None) -> Result:
        try:
            while not self._is_finished():
                self._turn(cancel)
            ended = time.monotonic()
            cpu_seconds, peak_memory_mib = self.watchdog.figures()
            self._notice_output_trouble()
        finally:
            self._release()
        for pump in self._pumps:
            if pump.error and not isinstance(pump.error, OSError):
                raise pump.error
        verdict = self.cut_short or self._reported or verdicts.DIED
        if not self.handle.lets_out() and (reason := self.handle.reason_for_abort()):
            verdict = ended_by("error", reason)
        counts = {output.numbers[0]: output.count for output in self.outputs}
        return Result(
            **verdict._asdict(),
            cpu_seconds=cpu_seconds,
            peak_memory_mib=peak_memory_mib,
            id=self.handle.id,
            wall_seconds=round(ended - self._began, 3),
            stdout_bytes=counts.get(1, 0),
            stderr_bytes=counts.get(2, 0),
            limits=self.spec.limits,
            truncated=self._budget.truncates and self._budget.exceeded,
        )

    def _is_finished(self) -> bool:
        return self._over and (self._abandoned.is_set or all(pump.done for pump in self._pumps))

    def _turn(self, cancel: system.Flag | None) -> None:
        waited = [self._wake.fd]
        if not self._over:
            waited += [self._control.fileno(), self.handle.sentry]
        if cancel and not self.cut_short:
            waited.append(cancel.fd)
        due = min(self.watchdog.due, self._next_step[0] if self._next_step else self._deadline)
        ready = system.poll(dict.fromkeys(waited, select.POLLIN), due - time.monotonic())
        if self._wake.fd in ready:
            self._wake.clear()
            self._notice_output_trouble()
        if ready and not self._over:
            self._read_events(sandbox_died=self.handle.sentry in ready)
        if cancel and cancel.fd in ready:
            self._cut(signaled(int(signal.SIGKILL)), signal.SIGKILL)
        if not self._is_finished():
            self._keep_time()

    def _keep_time(self) -> None:
        now = time.monotonic()
        if now >= self.watchdog.due:
            self._check_limits()
        if self._next_step and now >= self._next_step[0]:
            step, self._next_step = self._next_step[1], None
            step()
        elif now >= self._deadline:
            self._time_out()

    def _check_limits(self) -> None:
        broken = self.watchdog.check()
        if self.review:
            broken = self.review(broken)
        if broken and (self.spec.is_only_job or broken.status == "disk"):
            self._enforce(broken)
        elif broken and self.spec.is_metered and not self._is_measuring:
            self._is_measuring = True  # The whole sandbox is over, but that may be other jobs.
            self.order("measure")

    def _time_out(self) -> None:
        """We may have been stopped or starved while the job ended in good time, so look first."""
        if not self._over:
            self._read_events(sandbox_died=False)
        if self._over:
            self._deadline = _NEVER
            self.stop_waiting_for_output(verdicts.timed_out(self.spec.limits))
        else:
            self._cut(verdicts.timed_out(self.spec.limits), self.spec.stop_signal)

    def _enforce(self, broken: Verdict) -> None:
        allowed = (self.spec.limits.total_memory_mib or 0) * MIB + self.memory_overrun
        gently = self.handle.boot.has_layer and (
            broken.status != "memory" or self.watchdog.memory < allowed
        )
        if not self.cut_short:
            self._cut(broken, signal.SIGKILL)
        if not gently:
            self._kill_sandbox()

    def _notice_output_trouble(self) -> None:
        if self.cut_short:
            return
        if self._budget.exceeded and not self._budget.truncates:
            self._cut(verdicts.too_much_output(self.spec.limits), signal.SIGKILL)
        for output, pump in zip(self.outputs, self._pumps, strict=True):
            if pump.error:
                self._cut(verdicts.undelivered(output.numbers[0], pump.error), signal.SIGKILL)

    def _read_events(self, *, sandbox_died: bool) -> None:
        try:
            data = self._control.recv(4096)
        except BlockingIOError:
            if not sandbox_died:
                return
            data = b""
        except OSError:
            data = b""
        try:
            events = self._events.feed(data)
        except messages.ProtocolError as error:
            self._cut(ended_by("error", f"the sandbox sent {error} and was killed"), signal.SIGKILL)
            self._kill_sandbox()
            events, data = [], b""
        for name, numbers in events:
            self._on_event(name, numbers)
        if not data and not self._over:
            self._job_is_over()

    def _on_event(self, name: str, numbers: list[int]) -> None:
        if name == "started":
            self.on_started()
        elif name == "stopped":
            self.on_stopped()
        elif name == "evicted":
            self._cut(verdicts.EVICTED, signal.SIGKILL)
        elif name == "uses":
            self._is_measuring = False
            if broken := self.watchdog.judge_share(*numbers):
                self._cut(broken, signal.SIGKILL)
        elif name == "read-to":
            if source := self._inputs.get(numbers[0]):
                source.read_to(numbers[1])
        elif not self._over:
            self.could_not_start = name != "exited"
            self.left_files = name == "exited" and bool(numbers[1])
            self._reported = verdicts.reported(name, numbers[0], self.spec)
            self._job_is_over()

    def _job_is_over(self) -> None:
        self._over = True
        if self.cut_short or not self._reported:
            self._after(_DRAIN_SECONDS, self._abandoned.set)

    def _cut(self, verdict: Verdict, number: int) -> None:
        self.cut_short = self.cut_short or verdict
        self._deadline = _NEVER
        if self._over:
            # Only its output is left, which a stalled reader is not taking.
            self._after(_DRAIN_SECONDS, self._abandoned.set)
        elif number == signal.SIGKILL:
            self._kill_job()
        else:
            self.order("stop", number)
            self._after(self.spec.kill_after, self._kill_job)

    def _kill_job(self) -> None:
        self.order("stop", int(signal.SIGKILL))
        self._after(_KILL_PATIENCE * (1 if self.spec.is_only_job else 5), self._kill_sandbox)

    def _kill_sandbox(self) -> None:
        self.watchdog.cpu_seconds()  # The clocks go with the processes.
        self.handle.kill()

    def _after(self, seconds: float, step: Callable[[], None]) -> None:
        """Schedule the next step of ending the job. Asking again does not put a step off."""
        if not self._next_step or self._next_step[1] != step:
            self._next_step = (time.monotonic() + seconds, step)

    def _release(self) -> None:
        """Closing the control stream makes the worker end the job, if it still runs."""
        self._control.close()
        self._abandoned.set()
        for pump in self._pumps:
            pump.join(0.1)
        # These refer back to us, and would keep descriptors open until a garbage collection.
        self._next_step = self.review = None
        self.on_started = self.on_stopped = lambda: None
        for source in self._inputs.values():
            source.close()


def _open_to_all(fd: int) -> None:
    """So that any user of an image can open /dev/stdin. No name on the host leads to this pipe."""
    try:
        if os.readlink(f"/proc/self/fd/{fd}").startswith("pipe:"):
            os.fchmod(fd, 0o644)
    except OSError:
        return  # It is another user's.
