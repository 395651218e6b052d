"""The process that owns one background run or long-lived sandbox.

Both are the same thing: a sandbox with one main job, whose verdict goes into the record. In a
long-lived sandbox that job only waits. Other jobs are run by their own callers, who get the
sandbox's handle here and talk to its worker directly.
"""

from __future__ import annotations

import os
import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from .._engine import execute
from .._engine.report import ReportFile
from .._engine.sources import Machine
from .._launch import inputs, job
from .._launch.outputs import Output, ToDescriptor
from .._launch.process import RunningJob
from .._model.errors import SandboxError, describe, describe_failure
from .._model.result import Result, ended_by, signaled
from .._model.units import MIB

# Loaded now, not after a failure: by then an upgrade may have replaced the package.
from .._plan import hints  # noqa: F401
from .._plan.plan import Plan
from .._runsc.runsc import Runsc
from .._store.records import STREAMS, Record
from .._store.registry import Registry
from .._sys import system
from .._wire.signals import signal
from . import detach
from .connection import PROTOCOL, Connection, Listener


class Supervisor:
    def __init__(
        self, starter: Connection, request: dict[str, Any], report: ReportFile | None
    ) -> None:
        self._starter = starter
        self._request = request
        self._report = report
        self._plan = Plan.unpack(request["plan"])
        self._stopping = system.Flag()
        self._machine: Machine | None = None
        self._process: RunningJob | None = None
        self._answered = False

    def run(self) -> None:
        registry = Registry()
        try:
            record = registry.claim(self._request["record"], self._listen)
        except SandboxError as error:
            self._answer(str(error))
            return
        if record is None:
            self._answer(None, created=False)  # The starter looks into the existing record.
            return
        self._record: Record = record
        signal.signal(signal.SIGTERM, lambda number, frame: self._on_stop())
        system.Task(self._serve)
        if self._request["tied"]:
            system.Task(self._await_owner)
        result = self._supervise().replace(id=record.id)
        if self._report:
            with suppress(SandboxError):
                self._report.write(result)
        record.end(result)
        self._answer(None)
        if self._request["tied"] and not result.changes:
            # Kept until then, so that the owner can still learn why the sandbox ended.
            system.readable(self._stopping.fd, None)
            registry.delete(record)

    def _listen(self, directory: str) -> None:
        self._listener = Listener(directory)

    def _supervise(self) -> Result:
        with ExitStack() as stack:
            try:
                result = self._run_job(stack)
            except Exception as error:
                result = self._failure(error)
            try:
                return self._machine.conclude(result) if self._machine else result
            except Exception as error:
                return self._failure(error)

    def _run_job(self, stack: ExitStack) -> Result:
        is_sandbox = self._request["record"]["kind"] == "sandbox"
        runsc = Runsc(**self._request["runsc"])
        plan = self._report.protect(self._plan) if self._report else self._plan
        self._machine = stack.enter_context(Machine(runsc, plan, lasting=is_sandbox))
        handle = self._machine.ready(self._stopping)
        order = job.from_plan(plan, self._request["record"]["command"])
        outputs: list[Output] = []
        if is_sandbox:
            order = order.replace(task=("pause", order.stop_signal))
        else:
            order = execute.capped(order).replace(env={"PYTHONUNBUFFERED": "1", **order.env})
            for number, stream in enumerate(STREAMS, 1):
                log = stack.enter_context(open(self._record.log_path(stream), "xb", 0))  # noqa: SIM115
                outputs.append(ToDescriptor([number], log.fileno()))
        self._machine.begin(record=self._record)
        self._process = execute.start(handle, order, inputs.Input(), outputs)
        self._process.on_started = self._started
        return execute.finish(self._process, self._stopping)

    def _failure(self, error: Exception) -> Result:
        verdict = ended_by("error", describe_failure(error))
        if isinstance(error, OSError):
            verdict = ended_by(
                "error", f"cannot keep the record ({describe(error)}); free some space"
            )
        if isinstance(error, SandboxError | OSError) and self._stopping.is_set:
            verdict = signaled(signal.SIGKILL)
        return Result(**verdict._asdict(), limits=self._plan.limits)

    def _started(self) -> None:
        if not self._answered:
            self._record.update(state="running", started_at=time.time())
            self._answer(None)

    def _answer(self, failure: str | None, *, created: bool = True) -> None:
        if not self._answered:
            self._answered = True
            with suppress(OSError):  # The starter may have gone; the run goes on regardless.
                self._starter.send((failure, created))

    def _await_owner(self) -> None:
        system.readable(self._starter.fileno(), None)
        self._on_stop()

    def _serve(self) -> None:
        while True:
            try:
                link = self._listener.accept()
            except OSError:
                time.sleep(0.1)  # Out of descriptors for the moment.
            else:
                system.Task(partial(self._serve_one, link))

    def _serve_one(self, link: Connection) -> None:
        with link:
            (protocol, verb, *arguments), _ = link.receive()
            # Work must be retrievable by any later release, so only attaching depends on this.
            if verb == "attach" and protocol != PROTOCOL:
                link.send({"failure": "it was started by another version; remove it, or wait"})
            elif verb == "attach" and self._process:
                link.send(*self._process.handle.pack())
            else:
                try:
                    link.send(getattr(self, f"_on_{verb}")(*arguments))
                except Exception as error:
                    link.send({"failure": describe_failure(error)})

    def _on_stop(self) -> dict[str, Any]:
        self._stopping.set()
        return {}

    def _on_signal(self, number: int) -> dict[str, Any]:
        if number == signal.SIGKILL or not self._process:
            return self._on_stop()
        self._process.send_signal(number, "all")
        return {}

    def _on_progress(self, since: float) -> dict[str, Any]:
        """The figures so far, and the verdict if the sandbox is being ended."""
        process = self._process
        if not process or not self._machine:
            return {}
        ending = process.cut_short
        return {
            **process.watchdog.figures(),
            "memory_mib": round(process.watchdog.memory / MIB, 1),
            "ending": ending and ending._asdict(),
            "denied_hosts": self._machine.denied_since(since),
        }

    def _on_save(self) -> dict[str, Any]:
        """Store the changes so far."""
        if self._machine and self._machine.recorder and not self._machine.recorder.save():
            return {"ending": True}
        return {}


def main() -> None:
    starter = detach.parent_connection()
    request, descriptors = starter.receive()
    report = ReportFile(request["report"], descriptors[0]) if descriptors else None
    Supervisor(starter, request, report).run()
    os._exit(0)
