"""The caller's side of a supervisor: starting one, and asking things of it."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from .._config.checks import check_id
from .._config.errors import SandboxError, WaitTimeoutError
from .._config.result import Result, from_report
from .._config.types import Notifier, Plain
from .._config.value import pack
from .._fs import state
from .._job.report import ReportFile
from .._runsc import cancellation
from .._runsc.plan import Plan
from .._store.connection import Connection
from .._store.records import Fields, Record
from .._store.registry import Registry
from .._sys import host
from . import detach, retries
from .messages import BUILD, Reply, Request, Start

PATIENCE = 15.0
# A little over what the saving of a change set may take.
SAVING_PATIENCE = 1300.0
_POLL = 0.01
_FOR_SECRETS = ("cryptography", "_cffi_backend", "typing_extensions")


def log(notice: str) -> None:
    """Where a notice goes if the caller takes none."""
    logging.getLogger("sfw_sandbox").warning(notice)


def launch(
    plan: Plan,
    command: list[str],
    run_id: str | None,
    *,
    tied: bool = False,
    sandbox: str | None = None,
    stdin: bool = False,
    report: ReportFile | None = None,
    on_notice: Notifier | None = None,
    notes: Fields | None = None,
) -> tuple[Record, Connection | None]:
    """Start a run, or with no command a sandbox, unless this id has been started already.

    Returns once it has started, with a connection if it is new. If `tied`, it lasts only while
    that is open. With a `sandbox`, it is a job in that one. `notes` go into its record.
    """
    if plan.job.pass_fds:
        raise SandboxError("a background run holds none of your descriptors; drop --pass-fd")
    run_id = host.new_id() if run_id is None else check_id(run_id)
    if run_id.startswith(state.SPARE_PREFIX):
        raise SandboxError(f"ids that start with {state.SPARE_PREFIX} are for --warm; use another")
    notify = on_notice or log
    if not sandbox:  # A sandbox's notices were given when it was created.
        for said in plan.advice.notices:
            notify(said)
    workspace = plan.boot.workspace
    fields: Fields = {
        "id": run_id,
        "kind": "run" if command else "sandbox",
        "command": plan.without_values(command),
        "directory": os.getcwd() if sandbox else plan.advice.cwd or "/",
        "cow": bool(workspace),
        "project": workspace.directory if workspace else None,
        "base": plan.base,
        "limits": plan.job.limits._asdict(),
        "reach": retries.access_of(plan),
    }
    fields |= notes or {}
    if sandbox:
        fields |= {"kind": "job", "sandbox": sandbox, "cow": False, "project": None, "base": None}
    start: Start = {
        "build": BUILD,
        "record": fields,
        "plan": pack(plan),
        "vault": plan.vault.opened(),
        "tied": tied,
        "stdin": stdin,
        "is_on_terminal": os.isatty(2),
        "report": report.path if report else None,
    }
    record = Registry().record(run_id)
    libraries = ("h11", *(_FOR_SECRETS if plan.vault.opened() else ()))
    with ExitStack() as stack:
        connection = stack.enter_context(detach.start("supervisor", libraries))
        try:
            connection.send(start, [report.fd] if report else [])
            (failure, created, notices), _ = connection.receive()
        except ConnectionError:
            failure = f"the supervisor of {run_id} died; see `sfw-sandbox status {run_id}`"
        if failure:
            raise SandboxError(failure)
        if not created and (notice := retries.check(record.read(), fields)):
            notify(notice)
        _await_start(record)
        if created:
            for notice in notices:
                notify(notice)
            stack.pop_all()
    return record, connection if created else None


def is_job(record: Record, sandbox: str, command: list[str]) -> bool:
    with suppress(SandboxError):
        fields = record.read()
        return (fields.get("sandbox"), fields["command"]) == (sandbox, command)
    return False


def wait_while_starting(record: Record) -> Fields:
    while (fields := record.read())["state"] == "starting":
        cancellation.sleep(_POLL)
    return fields


def _await_start(record: Record) -> None:
    fields = wait_while_starting(record)
    if "started_at" in fields:
        return
    if fields["state"] == "lost":
        raise SandboxError(f"{record.id} was lost as it started, and may have run; use another id")
    raise SandboxError(fields["result"].get("message") or f"{record.id} was killed as it started")


def wait(record: Record, seconds: float | None) -> Result:
    deadline = float("inf") if seconds is None else time.monotonic() + seconds
    while record.is_live():
        if time.monotonic() >= deadline:
            raise WaitTimeoutError(f"{record.id} is still running; wait again, or kill it")
        cancellation.sleep(2 * _POLL)
    fields = record.read()
    if fields["state"] == "lost":
        raise SandboxError(lost_message(record))
    return from_report(fields["result"])


def lost_message(record: Record) -> str:
    return f"{record.id} is lost: its supervisor died or the machine restarted; start it anew"


def ask(
    record: Record, request: Request, timeout: float = PATIENCE
) -> tuple[Reply, list[int]] | None:
    """The daemon's answer, or None if it has gone."""
    try:
        with Connection.connect(record.path, timeout) as connection:
            answer, descriptors = connection.ask(request, BUILD)
    except (ConnectionError, FileNotFoundError, NotADirectoryError):
        return None
    except (TimeoutError, BlockingIOError):
        raise SandboxError(
            f"the supervisor of {record.id} does not answer; end it with `sfw-sandbox rm --force`"
        ) from None
    if "failure" in answer:
        raise SandboxError(f"{record.id}: {answer['failure']}")
    return answer, descriptors


def allow(record: Record, hosts: Sequence[str], *, removes: bool) -> list[str]:
    fields = wait_while_starting(record)
    if sandbox := fields.get("sandbox"):
        raise SandboxError(f"{record.id} is a job in {sandbox}, which has the list; name that")
    require_supervisor(record, fields)
    is_live = fields["state"] == "running" and fields["kind"] in ("run", "sandbox")
    answer = ask(record, ("allow", list(hosts), removes)) if is_live else None
    if not answer or "allow_net" not in answer[0]:
        raise SandboxError(f"{record.id} is not running; give --allow-net to a new one")
    return answer[0]["allow_net"]


def progress(record: Record, since: float = 0.0, timeout: float = PATIENCE) -> Reply:
    """Empty if the daemon has gone."""
    answer = ask(record, ("progress", since), timeout)
    return answer[0] if answer else {}


def save_changes(record: Record) -> Fields:
    """Bring a live run's change set up to date, and return the record's fields as of then."""
    deadline = time.monotonic() + PATIENCE
    while (fields := record.read())["state"] in ("starting", "running") and fields.get("cow"):
        # The short question comes first, so that a stopped supervisor does not hang us.
        if fields["state"] == "running" and progress(record, timeout=PATIENCE):
            answer = ask(record, ("save",), SAVING_PATIENCE)
            if answer and not answer[0].get("too_late"):
                break
            deadline = time.monotonic() + PATIENCE
        elif fields["state"] == "running" and time.monotonic() > deadline:
            raise SandboxError(
                f"the supervisor of {record.id} does not answer, so its changes are unknown; "
                f"see `sfw-sandbox status {record.id}`"
            )
        cancellation.sleep(_POLL)
    return fields


def waiting(record: Record) -> Plain | None:
    """The counts of the changes that a sandbox holds, and that have not been applied."""
    with suppress(SandboxError):
        if answer := ask(record, ("waiting",)):
            return answer[0].get("changes")
    return None


def moved_out(record: Record) -> list[str]:
    """The host's files that a live run has moved out of its workspace. Its end brings them back."""
    with suppress(SandboxError):
        if record.is_live() and (answer := ask(record, ("moved-out",))):
            return answer[0].get("moved_out", [])
    return []


def require_supervisor(record: Record, fields: Fields) -> None:
    if fields["kind"] == "changes":
        raise SandboxError(f"{record.id} is still running in the foreground; end it there first")


def retire(spare: Record) -> None:
    """End a spare now, or when the run that has taken it ends."""
    with suppress(SandboxError):
        ask(spare, ("retire",))
