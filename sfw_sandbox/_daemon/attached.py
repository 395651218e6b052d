"""The source for jobs in a long-lived sandbox: its supervisor lends a handle to any caller."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from .._config.caller import Caller
from .._config.checks import parse_user
from .._config.config import Config, job_choices, open_descriptors
from .._config.errors import SandboxError, UnknownIdError, printable
from .._config.limits import Limits
from .._config.result import Result, Verdict, ended_by, signaled
from .._config.value import unpack
from .._explain.hinting import Hints
from .._fs.environment import asked_for
from .._fs.mounts import USER
from .._job.commands import JobOptions
from .._job.sources import Source
from .._net.findings import with_hosts, with_rules
from .._runsc import cancellation
from .._runsc.handle import Handle
from .._runsc.lease import NETWORK, STORE, Attachment, Ending, Lease
from .._runsc.plan import Plan
from .._store.records import Record
from .._sys.host import identity
from .._sys.system import ExitStack
from . import client
from .messages import BUILD, Reply, other_build


class EndedError(SandboxError):
    """The sandbox was gone before the job could start."""


class Attached(Source):
    def __init__(self, record: Record) -> None:
        self._record = record
        if client.wait_while_starting(record)["kind"] != "sandbox":
            raise SandboxError(f"{record.id} is not a long-lived sandbox; make one with `create`")
        self._attach()

    def _attach(self) -> None:
        answer = client.ask(self._record, ("attach",)) if self._record.is_live() else None
        if answer is None:
            raise self._ended()
        reply, descriptors = answer
        if reply.get("build") != BUILD:
            for fd in descriptors:
                os.close(fd)
            raise other_build(self._record.id)
        plan: Plan = unpack(reply["plan"])
        # The sandbox's timeout is its lifetime, and no default for its jobs.
        job = plan.job.replace(chosen=[name for name in plan.job.chosen if name != "timeout"])
        self.plan = plan.replace(job=job.with_defaults(timeout=Limits().timeout))
        self.handle: Handle | None = Handle.received(
            reply["id"], reply["runsc"], descriptors, plan.boot
        )
        self._process = os.getpid()

    def options_from(self, config: Config) -> JobOptions:
        """What a config says of a job. What `JobOptions` has no place for becomes our default."""
        boot, user = self.plan.boot, config.user
        if user is not None and not boot.image and parse_user(user) == boot.process.user:
            user = None  # That is what every job has there.
        job = self.plan.job.with_choices(job_choices(config.replace(limits=Limits())))
        job = job.replace(pass_fds=open_descriptors(config), clipboard=config.clipboard)
        self.plan = self.plan.replace(job=job)
        env = asked_for(config, Caller())[0]
        return JobOptions(env, config.workdir, limits=config.limits, user=user)

    def acquire(self, command: Sequence[str] = (), record: Record | None = None) -> Lease:
        lease, refusal = self._lease()
        self._check_mounts()
        if refusal:
            raise SandboxError(refusal)
        if self.plan.boot.workspace:
            lease.attachments.append(saving := _Saving(self._record))
            lease.exits.callback(partial(saving.close_on, lease.exits))
        return lease

    def _check_mounts(self) -> None:
        """A mount does not follow its path, so a job would read old files and lose its writes."""
        boot, advice = self.plan.boot, self.plan.advice
        for bind in boot.binds():
            is_users = bind.origin == USER or bind.source in (advice.cwd, advice.repository)
            was = boot.stamp.identities.get(bind.source) if is_users else None
            if was and identity(bind.source)[:2] != was[:2]:
                raise SandboxError(
                    f"{printable(bind.source)} has been replaced or moved since {self._record.id} "
                    "mounted it; put it back, or start a new sandbox"
                )

    def for_reading(self) -> Lease:
        """Files can be taken out even of a sandbox that may run no more jobs."""
        return self._lease()[0]

    @contextmanager
    def turn_to_update(self) -> Iterator[None]:
        try:
            lock = self._record.lock("updating")
        except FileNotFoundError:
            raise self._ended() from None
        with lock:
            while not lock.acquire(wait=False):
                cancellation.sleep(0.005)
            yield

    def _lease(self) -> tuple[Lease, str | None]:
        if self.handle and self._process != os.getpid():
            self._attach()  # A forked child must not share its parent's locks.
        handle = self.handle
        if handle is None or not handle.is_alive():
            raise self._ended()
        patience = client.SAVING_PATIENCE if self.plan.boot.workspace else client.PATIENCE
        reply, _ = client.ask(self._record, ("before-job",), patience) or (Reply(), [])
        if reply.get("too_late"):
            raise self._ended()
        self.plan = with_rules(self.plan, reply.get("allow_net", self.plan.allow_net))
        lease = Lease(self.plan, handle, is_shared=True)
        lease.notices += reply.get("notices", ())
        if "layer" in reply:
            handle.meter.layer_limit, handle.meter.delivered_bytes = reply["layer"]
        lease.supervisors_masks = unpack(reply.get("masks", []))
        lease.attachments += [Hints(), _SupervisorsView(self._record)]
        for attachment in lease.attachments:
            attachment.start(lease)
        return lease, reply.get("refusal")

    def _ended(self) -> SandboxError:
        why = ""
        with suppress(SandboxError):
            final = client.wait(self._record, 5)
            why = "" if final.ok else f" ({final.status})"
        return EndedError(f"the sandbox {self._record.id} has ended{why}; create a new one")


class _Saving(Attachment):
    """No result is out before the supervisor has stored what the job wrote."""

    order = STORE

    def __init__(self, record: Record) -> None:
        self._record = record
        self._is_done = False

    def _save(self) -> None:
        self._is_done = True
        client.ask(self._record, ("save",), client.SAVING_PATIENCE)

    def finish(self, result: Result, ending: Ending) -> Result:
        try:
            self._save()
        except SandboxError as error:
            message = "; ".join(filter(None, (result.message, str(error))))
            return result.replace(**ended_by("error", message)._asdict())
        return result

    def close_on(self, exits: ExitStack) -> None:
        """For a file task, which has no result."""
        if not (self._is_done or exits.failed):
            self._save()


class _SupervisorsView(Attachment):
    """Adds what only the supervisor knows: refused hosts, the trace, and why it all ended."""

    order = NETWORK

    def __init__(self, record: Record) -> None:
        self._record = record

    def start(self, lease: Lease) -> None:
        self._plan, self._handle = lease.plan, lease.handle
        self._has_findings = bool(self._plan.allow_net) or self._plan.boot.process.is_traced
        self._began = time.monotonic()

    def finish(self, result: Result, ending: Ending) -> Result:
        result = result.replace(id=self._record.id)
        if result.ok and not self._has_findings:
            return result
        progress = client.progress(self._record, self._began)
        result = with_hosts(result, progress, self._record.id).replace(trace=progress.get("trace"))
        if plain := progress.get("ending"):
            verdict = Verdict(**plain)
        elif result.status in ("error", "signaled") and not self._handle.is_alive():
            verdict = self._final_verdict()
        else:
            return result
        if result.ok:
            return result
        message = f"the sandbox {self._record.id} ended: {verdict.message or 'it was stopped'}"
        return result.replace(**verdict.replace(message=message)._asdict())

    def _final_verdict(self) -> Verdict:
        try:
            with cancellation.Scope(None):
                final = client.wait(self._record, 10)
            return (
                signaled(9, "it was closed") if final.ok else Verdict._from_fields(final._asdict())
            )
        except UnknownIdError:
            return signaled(9, "it was removed")
        except SandboxError as error:
            return ended_by("error", str(error))
