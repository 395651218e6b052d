"""The caller's side of a supervisor: starting one, and asking things of it."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from .._launch import system
from .._launch.link import PROTOCOL, Link
from .._policy import host
from .._policy.errors import SandboxError
from .._policy.plan import Plan
from .._runtime.runsc import Runsc
from .._store.records import Record
from .._store.registry import Registry, check_id
from .._wire.signals import signal
from . import cancellation, detach
from .report import ReportFile

_PATIENCE = 15.0
_POLL = 0.01


def launch(
    runsc: Runsc,
    plan: Plan,
    command: list[str],
    run_id: str | None,
    *,
    tied: bool = False,
    report: ReportFile | None = None,
) -> tuple[Record, Link]:
    """Start a run, or with no command a sandbox, unless this id has been started already.

    Returns once it has started. If `tied`, it lasts only while the returned link is open.
    """
    run_id = host.new_id() if run_id is None else check_id(run_id)
    if run_id.startswith(host.SPARE_PREFIX):
        raise SandboxError(f"ids that start with {host.SPARE_PREFIX} are for --warm; use another")
    kind = "run" if command else "sandbox"
    fields = {"id": run_id, "kind": kind, "command": command, "directory": os.getcwd()}
    request = {
        "record": fields | {"cow": bool(plan.cow), "limits": plan.limits._asdict()},
        "runsc": runsc._asdict(),
        "plan": plan.pack(),
        "tied": tied,
        "report": report and report.path,
    }
    link = detach.start("supervisor", with_proxy=bool(plan.allow_net))
    try:
        try:
            link.send(request, [report.fd] if report else [])
            failure, _ = link.receive()
        except ConnectionError:
            failure = f"the supervisor of {run_id} died; see `sfw-sandbox status {run_id}`"
        if failure:
            raise SandboxError(failure)
        registry = Registry()
        record = registry.record(run_id)
        try:
            _await_start(record, kind, command)
        except FileNotFoundError:
            raise registry.unknown(run_id) from None
    except BaseException:
        link.close()
        raise
    return record, link


def _await_start(record: Record, kind: str, command: list[str]) -> None:
    fields = record.read()
    if (fields["kind"], fields["command"]) != (kind, command):
        raise SandboxError(f"the id {record.id} belongs to another command; choose a different id")
    while fields["state"] == "starting":
        cancellation.sleep(_POLL)
        fields = record.read()
    if "started_at" in fields:
        return
    if fields["state"] == "lost":
        raise SandboxError(f"{record.id} was lost as it started, and may have run; use another id")
    raise SandboxError(fields["result"].get("message") or f"{record.id} was killed as it started")


def ask(
    record: Record, *request: object, timeout: float | None = _PATIENCE
) -> tuple[dict[str, Any], list[int]] | None:
    """The supervisor's answer, or None if it has gone."""
    try:
        with Link.connect(record.folder, timeout) as link:
            link.send((PROTOCOL, *request))
            answer, descriptors = link.receive()
    except (ConnectionError, FileNotFoundError, NotADirectoryError):
        return None
    except (TimeoutError, BlockingIOError):
        raise SandboxError(
            f"the supervisor of {record.id} does not answer; end it with `sfw-sandbox rm --force`"
        ) from None
    if "failure" in answer:
        raise SandboxError(f"{record.id}: {answer['failure']}")
    return answer, descriptors


def retire(spare: Record) -> None:
    """End a spare now, or when the run that has taken it ends."""
    with suppress(SandboxError):
        ask(spare, "retire")


def stop(record: Record) -> None:
    """End a run and its supervisor, and return when the record is final."""
    try:
        with Link.connect(record.folder, _PATIENCE) as link:
            pidfd = system.open_pidfd(link.peer())
    except OSError:
        return
    try:
        # The kernel named the listener's pid. While it still holds its lock, that pid is its own.
        if record.is_owned():
            for number in (signal.SIGTERM, signal.SIGCONT):
                system.signal_pidfd(pidfd, number)
            # Time enough to save a large change set.
            if not system.readable(pidfd, 4 * _PATIENCE):
                system.signal_pidfd(pidfd, signal.SIGKILL)
                system.readable(pidfd, _PATIENCE)
    finally:
        os.close(pidfd)
