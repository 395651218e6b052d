"""The process that owns one background run, long-lived sandbox, or background job in one.

The first two are the same thing: a sandbox with one main job, whose verdict goes into the record.
In a long-lived sandbox that job only waits. Other jobs are run by their own callers, who get the
sandbox's handle here and talk to its worker directly. A background job's caller is one more
supervisor.
"""

import os
import signal
import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import cast

from .._config.errors import SandboxError, describe, describe_failure
from .._config.result import STREAMS, Result, Verdict, ended_by, signaled
from .._config.units import MIB
from .._config.value import pack, unpack

# Loaded now, not after a failure: by then an upgrade may have replaced the package.
from .._explain import hints, keptout  # noqa: F401
from .._job.execute import execute
from .._job.feeding import OpenPipe
from .._job.io import Io
from .._job.outputs import ToDescriptor
from .._job.report import ReportFile
from .._job.running import RunningJob
from .._job.sources import Cold
from .._net.proxy import Proxy
from .._runsc import cancellation
from .._runsc.lease import Lease
from .._runsc.plan import Plan, Vault
from .._store.connection import Connection
from .._store.records import Fields
from .._store.registry import Registry
from .._store.server import Server
from .._sys import system
from . import detach, eviction, holds
from .attached import Attached
from .idling import IdleWatch
from .messages import BUILD, Reply, Request, Start, other_build


class Supervisor(Io):
    """It is its main job's `Io`: the output goes to the record's logs."""

    def __init__(self, starter: Connection, start: Start, report: ReportFile | None) -> None:
        self._pipe = OpenPipe()
        super().__init__(self._pipe if start["stdin"] else None)
        self._starter = starter
        self._start = start
        self._report = report
        self._plan: Plan = unpack(start["plan"]).replace(vault=Vault.holding(start["vault"]))
        self._stopping = system.Flag()
        self._idle = IdleWatch(self._stopping)
        self._was_killed = False
        self._lease: Lease | None = None
        self._job: RunningJob | None = None
        self._has_replied = False

    def run(self) -> None:
        # The end of a login session sends HUP, which must not cost the unsaved changes.
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, frame: self._stopping.set())
        registry, server = Registry(), Server(self._answer)
        try:
            record = registry.claim(self._start["record"], server.listen)
        except SandboxError as error:
            self._reply_to_starter(str(error))
            return
        if record is None:
            self._reply_to_starter(created=False)  # The starter looks into the existing record.
            return
        self._record = record
        server.start()
        if self._start["tied"]:
            system.Task(self._wait_for_holders, self._stopping.set)
        try:
            with cancellation.Scope(self._stopping):
                result = self._supervise()
        except Exception as error:
            result = self._failure(error)
        result = self._if_closed(result).replace(id=record.id)
        if self._report:
            with suppress(SandboxError):
                self._report.write(result)
        record.end(result)
        self._reply_to_starter()
        if self._start["tied"] and not result.changes:
            # Kept until then, so that the owner can still learn why the sandbox ended.
            system.readable(self._stopping.fd, None)
            registry.delete(record)

    def _wait_for_holders(self) -> None:
        self._starter.wait_for_end()
        if "role" in self._start["record"]:
            # Kept, so that nobody joins a sandbox that is ending.
            self._last_hold = holds.wait_for_the_last(self._record)

    def _if_closed(self, result: Result) -> Result:
        """Killing the job that waits is how a sandbox is closed, and no failure."""
        is_closed = self._start["record"]["kind"] == "sandbox" and self._stopping.is_set
        is_whole = self._job and not (result.changes or {}).get("incomplete")
        if not (is_closed and is_whole) or self._was_killed or result.signal != signal.SIGKILL:
            return result
        idle = "nothing had run in it for a while" if self._idle.has_ended else None
        return result.replace(**Verdict("exited", 0, None, result.message or idle)._asdict())

    def _supervise(self) -> Result:
        plan, sandbox = self._plan, self._start["record"].get("sandbox")
        if self._report and sandbox:
            self._report.watch(plan)
        elif self._report:
            plan = self._report.protect(plan)
        source = Attached(Registry().record(sandbox)) if sandbox else Cold(plan)
        with source.acquire(record=self._record) as lease:
            self._lease, lease.waits_for_room = lease, True
            try:
                if self._start["record"]["kind"] == "sandbox":
                    spec = plan.job.replace(task=("pause", plan.job.stop_signal))
                else:
                    env = {"PYTHONUNBUFFERED": "1", **plan.job.env}
                    spec = plan.job.replace(argv=self._start["record"]["command"], env=env)
                    self._open_logs()
                return execute(lease, spec, self)
            except Exception as error:
                return lease.conclude(self._failure(error), None)

    def _open_logs(self) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        self.keeps_output = True
        self._outputs = [
            ToDescriptor([number], os.open(self._record.log_path(stream), flags, 0o666))
            for number, stream in enumerate(STREAMS, 1)
        ]

    def follow(self, job: RunningJob | None) -> None:
        if job:
            self._job, job.on_started = job, self._started
            if self._start["record"]["kind"] == "sandbox":
                eviction.watch(job)

    def _failure(self, error: Exception) -> Result:
        message = describe_failure(error)
        if isinstance(error, OSError):
            message = f"cannot keep the record ({describe(error)}); free some space"
        was_stopped = isinstance(error, SandboxError | OSError) and self._stopping.is_set
        verdict = signaled(int(signal.SIGKILL)) if was_stopped else ended_by("error", message)
        return Result(**verdict._asdict(), limits=self._plan.job.limits)

    def _started(self) -> None:
        if not self._has_replied:
            assert self._lease
            fields: Fields = {"state": "running", "started_at": time.time()}
            if ports := self._lease.status().get("ports"):
                fields["ports"] = ports
            self._record.update(fields)
            if self._plan.idle_timeout and self._start["record"]["kind"] == "sandbox":
                system.Task(partial(self._idle.watch, self._lease, self._plan.idle_timeout))
            self._reply_to_starter()

    def _reply_to_starter(self, failure: str | None = None, *, created: bool = True) -> None:
        if not self._has_replied:
            self._has_replied = True
            notices = self._lease.notices if self._lease else []
            unsaid = [notice for notice in notices if notice not in self._plan.advice.notices]
            if self._lease and self._start["is_on_terminal"]:
                unsaid += self._lease.asides()
            with suppress(OSError):  # The starter may have gone; the run goes on regardless.
                self._starter.send((failure, created, unsaid))

    def _answer(self, request: Request, connection: Connection, build: int) -> None:
        lease, job = self._lease, self._job
        if request[0] == "signal":
            if job and request[1] != signal.SIGKILL:
                job.send_signal(request[1], "all")
            else:
                if lease:
                    lease.waits_for_room = False
                self._was_killed = True
                self._stopping.set()
            connection.reply({})
        elif not (lease and job):
            connection.reply({})
        elif request[0] == "progress":
            connection.reply(_progress(lease, job, since=request[1]))
        elif request[0] == "save":
            connection.reply({"too_late": not all(each.save() for each in lease.attachments)})
        elif build != BUILD:
            raise other_build(self._record.id)
        elif request[0] == "before-job":
            connection.reply(_before_job(lease) if self._idle.admit_job() else {"too_late": True})
        elif request[0] == "waiting":
            connection.reply({"changes": lease.waiting()})
        elif request[0] == "moved-out":
            connection.reply({"moved_out": lease.moved_out()})
        elif request[0] == "allow":
            connection.reply({"allow_net": _allow(lease, request[1], removes=request[2])})
        elif request[0] == "stdin":
            with ExitStack() as stack:
                if (pipe := self._pipe.borrow()) is not None:
                    stack.callback(os.close, pipe)
                connection.reply({}, [] if pipe is None else [pipe])
        elif request[0] == "close-stdin":
            self._pipe.close()
            connection.reply({})
        elif request[0] == "attach":
            handle = job.handle
            reply = Reply(build=BUILD, id=handle.id, runsc=handle.meter.runsc)
            connection.reply(
                reply | {"plan": pack(lease.plan.replace(upstream={}))}, handle.descriptors()
            )


def _before_job(lease: Lease) -> Reply:
    lease.handle.catch_up()
    reply = Reply(masks=pack(lease.masks()), notices=[], allow_net=list(lease.plan.allow_net))
    for attachment in lease.attachments:
        try:
            reply["notices"] += attachment.before_job()
        except SandboxError as error:
            reply["refusal"] = str(error)
    reply["layer"] = lease.handle.meter.layer_limit, lease.handle.meter.delivered_bytes
    return reply


def _allow(lease: Lease, hosts: list[str], *, removes: bool) -> list[str]:
    for attachment in lease.attachments:
        if isinstance(attachment, Proxy):
            return attachment.allow(hosts, removes=removes)
    raise SandboxError("it has the host's whole network, and so no list; start one without that")


def _progress(lease: Lease, job: RunningJob, since: float) -> Reply:
    cpu_seconds, peak_memory_mib = job.watchdog.figures()
    figures = {
        "cpu_seconds": cpu_seconds,
        "peak_memory_mib": peak_memory_mib,
        "memory_mib": round(job.watchdog.memory / MIB, 1),
        "ending": job.cut_short._asdict() if job.cut_short else None,
    }
    return cast(Reply, figures | lease.status(since))


def main() -> None:
    starter = detach.parent_connection()
    system.allow_many_descriptors()
    start, descriptors = starter.receive()
    if start.get("build") != BUILD:
        starter.send(("sfw-sandbox was upgraded while this program ran; restart it", False, []))
        os._exit(0)
    report = ReportFile(start["report"], descriptors[0]) if descriptors else None
    Supervisor(starter, start, report).run()
    os._exit(0)
