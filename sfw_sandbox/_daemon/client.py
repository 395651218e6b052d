"""The caller's side of a supervisor: starting one, and asking things of it."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from .._engine import cancellation
from .._engine.report import ReportFile
from .._model.errors import SandboxError
from .._plan.plan import Plan
from .._runsc.runsc import Runsc
from .._store.records import Record
from .._store.registry import Registry, check_id
from .._sys import host, system
from .._wire.signals import signal
from . import detach, retries
from .connection import PROTOCOL, Connection

_PATIENCE = 15.0
# A little over what the saving of a change set may take.
_SAVING_PATIENCE = 1300.0
_POLL = 0.01


class Launched(NamedTuple):
    record: Record
    # To the new supervisor, or None if the id had been started already.
    link: Connection | None
    notices: list[str]


def launch(
    runsc: Runsc,
    plan: Plan,
    command: list[str],
    run_id: str | None,
    *,
    tied: bool = False,
    report: ReportFile | None = None,
) -> Launched:
    """Start a run, or with no command a sandbox, unless this id has been started already.

    Returns once it has started. If `tied`, it lasts only while the returned link is open.
    """
    run_id = host.new_id() if run_id is None else check_id(run_id)
    if run_id.startswith(host.SPARE_PREFIX):
        raise SandboxError(f"ids that start with {host.SPARE_PREFIX} are for --warm; use another")
    kind = "run" if command else "sandbox"
    fields: dict[str, Any] = {
        "id": run_id,
        "kind": kind,
        "command": command,
        "directory": os.getcwd(),
    }
    fields |= {"cow": bool(plan.cow), "limits": plan.limits._asdict()}
    fields["reach"] = retries.reach(plan, is_sandbox=not command)
    request = {
        "record": fields,
        "runsc": runsc._asdict(),
        "plan": plan.pack(),
        "tied": tied,
        "report": report and report.path,
    }
    registry = Registry()
    link = detach.start("supervisor", with_proxy=bool(plan.allow_net))
    try:
        try:
            link.send(request, [report.fd] if report else [])
            (failure, created), _ = link.receive()
        except ConnectionError:
            failure = f"the supervisor of {run_id} died; see `sfw-sandbox status {run_id}`"
        if failure:
            raise SandboxError(failure)
        record = registry.record(run_id)
        try:
            notices = [] if created else retries.check(record.read(), fields)
            _await_start(record)
        except FileNotFoundError:
            raise registry.unknown(run_id) from None
    except BaseException:
        link.close()
        raise
    if not created:
        link.close()
    return Launched(record, link if created else None, notices)


def _await_start(record: Record) -> None:
    fields = record.read()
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
        with Connection.connect(record.path, timeout) as link:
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


def save_changes(record: Record) -> dict[str, Any]:
    """Bring a live run's change set up to date, and return the record's fields as of then."""
    deadline = time.monotonic() + _PATIENCE
    while (fields := record.read())["state"] in ("starting", "running") and fields.get("cow"):
        require_supervisor(record, fields)
        # The short question comes first, so that a stopped supervisor does not hang us.
        if fields["state"] == "running" and ask(record, "progress", 0.0):
            answer = ask(record, "save", timeout=_SAVING_PATIENCE)
            if answer and not answer[0].get("ending"):
                break
            deadline = time.monotonic() + _PATIENCE
        elif fields["state"] == "running" and time.monotonic() > deadline:
            raise SandboxError(
                f"the supervisor of {record.id} does not answer, so its changes are unknown; "
                f"see `sfw-sandbox status {record.id}`"
            )
        cancellation.sleep(_POLL)
    return fields


def require_supervisor(record: Record, fields: dict[str, Any]) -> None:
    if fields["kind"] == "changes":
        raise SandboxError(f"{record.id} is still running in the foreground; end it there first")


def retire(spare: Record) -> None:
    """End a spare now, or when the run that has taken it ends."""
    with suppress(SandboxError):
        ask(spare, "retire")


@contextmanager
def _process_of(record: Record) -> Iterator[int | None]:
    """A pidfd for the supervisor, if it is there."""
    try:
        with Connection.connect(record.path, _PATIENCE) as link:
            pidfd = system.open_pidfd(link.peer())
    except OSError:
        yield None
        return
    try:
        # The kernel named the listener's pid. While it still holds its lock, that pid is its own.
        yield pidfd if record.is_owned() else None
    finally:
        os.close(pidfd)


def resume(record: Record) -> None:
    with _process_of(record) as pidfd:
        if pidfd is not None:
            system.signal_pidfd(pidfd, signal.SIGCONT)


def stop(record: Record, *, has_changes: bool) -> None:
    """End a run and its supervisor, and return when the record is final."""
    with _process_of(record) as pidfd:
        if pidfd is not None:
            for number in (signal.SIGTERM, signal.SIGCONT):
                system.signal_pidfd(pidfd, number)
            if not system.readable(pidfd, _SAVING_PATIENCE if has_changes else _PATIENCE):
                system.signal_pidfd(pidfd, signal.SIGKILL)
                system.readable(pidfd, _PATIENCE)
