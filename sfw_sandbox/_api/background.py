"""Runs that outlive their caller."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from .._config import checks
from .._config.checks import checked_argv, input_bytes, signal_number
from .._config.config import Config, checked_config
from .._config.errors import SandboxError, UnknownIdError
from .._config.limits import parse_limit
from .._config.result import STREAMS, Result, failed
from .._config.types import Argv, Notifier, StrPath
from .._daemon import client, ending
from .._daemon.attached import Attached
from .._job import descriptors, feeding
from .._job.commands import JobOptions
from .._job.report import ReportFile
from .._job.sources import prepare
from .._runsc import bundle, cancellation
from .._store import resumes, unchanged, writers
from .._store.records import DamagedRecordError
from .._store.registry import Registry
from . import status
from .status import Status

_POLL = 0.02
_CHUNK = 1 << 20


def start(
    argv: Argv,
    config: Config | None = None,
    *,
    id: str | None = None,
    report: StrPath | None = None,
    on_notice: Notifier | None = None,
    sandbox: str | None = None,
) -> Run:
    """Start a command in the background, and return once it has started.

    Starting the same `id` again returns the same run, so a retry never runs the command twice.
    The verdict is also written to the file `report`. `on_notice` is given the launcher's remarks,
    which otherwise go to the logger `sfw_sandbox`. With a `sandbox`, it is a job in that one, and
    of `config` only what a job has counts.
    """
    if sandbox is not None:
        settings = checked_config(config)
        return start_job(
            sandbox,
            lambda source: source.options_from(settings),
            argv,
            id,
            False,
            report,
            on_notice,
        )
    return _launch([argv], config, id, report, on_notice)


def create(
    config: Config | None = None,
    *,
    id: str | None = None,
    report: StrPath | None = None,
    on_notice: Notifier | None = None,
) -> Run:
    """Boot a long-lived sandbox that belongs to nobody, for `Sandbox.connect`. See `start`."""
    return _launch([], config, id, report, on_notice)


def _launch(
    commands: list[Argv],
    config: Config | None,
    run_id: str | None,
    report_path: StrPath | None,
    on_notice: Notifier | None,
) -> Run:
    """`commands` has one, or for a long-lived sandbox none."""
    with _reporting_failure(report_path) as report:
        has_image = bool(checked_config(config).image)
        words = [checked_argv(argv, may_be_empty=has_image) for argv in commands]
        command = _without_descriptors(words[0]) if words else []
        plan = prepare(config, is_long_lived=not words, is_supervised=True)
        command = plan.main_command(command) if words else []
        if report:
            report.check_against(plan)
    record, connection = client.launch(plan, command, run_id, report=report, on_notice=on_notice)
    if connection:
        connection.close()
    return Run(record.id)


def start_job(
    sandbox: str,
    get_options: Callable[[Attached], JobOptions],
    argv: Argv,
    job_id: str | None,
    stdin: bool | str | bytes,
    report_path: StrPath | None = None,
    on_notice: Notifier | None = None,
) -> Run:
    with _reporting_failure(report_path) as report:
        command = _without_descriptors(checked_argv(argv))
        data = None if isinstance(stdin, bool) else input_bytes(stdin)
        try:
            source = Attached(Registry().record(sandbox))
        except SandboxError:
            if job_id and client.is_job(Registry().record(job_id), sandbox, command):
                return Run(job_id)  # A retry, which has come after the sandbox's end.
            raise
        spec = get_options(source).spec(source.plan, command)
        spec = spec.with_defaults(timeout=None).replace(kills_leftovers=True)
        plan = source.plan.replace(job=spec)
        if report:
            report.check_against(plan)
    record, connection = client.launch(
        plan,
        command,
        job_id,
        sandbox=sandbox,
        stdin=bool(stdin),
        report=report,
        on_notice=on_notice,
    )
    run = Run(record.id)
    if connection:
        connection.close()
        if data:
            with suppress(BrokenPipeError):
                run.write(data)
            run.close_stdin()
    return run


def _without_descriptors(command: list[str]) -> list[str]:
    if named := descriptors.named_in(command):
        raise SandboxError(
            f"a background run holds none of your descriptors, such as /dev/fd/{named[0]}; "
            "save that input in a file"
        )
    return command


@contextmanager
def _reporting_failure(path: StrPath | None) -> Iterator[ReportFile | None]:
    report = None if path is None else ReportFile.open(os.fspath(path))
    try:
        if report and report.is_stream:
            raise SandboxError("a background run holds none of your streams; give --report a file")
        yield report
    except SandboxError as error:
        if report:
            report.write(failed(str(error)))
        raise


class _ClosedInputError(SandboxError, BrokenPipeError):
    pass


class Run:
    """A background run or job, long-lived sandbox or change set, named by its id.

    Every method but `remove(force=True)` raises `UnknownIdError` if there is none.
    """

    def __init__(self, id: str) -> None:
        self.id = id
        self._registry = Registry()
        self._record = self._registry.record(id)

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    def status(self) -> Status:
        return status.of(self._record)

    def logs(
        self, stream: str = "stdout", *, offset: int = 0, max_bytes: int | None = None
    ) -> bytes:
        """What the command has written so far, from `offset` on."""
        chunks = self.chunks([stream], offset=offset, max_bytes=max_bytes)
        return b"".join(data for _, data in chunks)

    def follow(self, stream: str = "stdout", *, offset: int = 0) -> Iterator[bytes]:
        """Yield the output as it is written, until the run has ended."""
        return (data for _, data in self.chunks([stream], offset=offset, follow=True))

    def chunks(
        self,
        streams: Sequence[str] = STREAMS,
        *,
        offset: int = 0,
        max_bytes: int | None = None,
        follow: bool = False,
    ) -> Iterator[tuple[str, bytes]]:
        """Yield the logs piece by piece, each with the name of its stream."""
        if not set(streams) <= set(STREAMS):
            raise SandboxError(f"invalid stream {streams[0]!r}: use stdout or stderr")
        if offset < 0 or (max_bytes or 0) < 0:
            raise SandboxError("an offset or a size is negative; count from 0")
        positions = dict.fromkeys(streams, offset)
        end = 1 << 62 if max_bytes is None else offset + max_bytes
        while True:
            # Asked first, so that nothing written before the end is missed.
            live = self._record.is_live()
            for stream in streams:
                stop = min(end, self._record.log_size(stream))
                while positions[stream] < stop:
                    size = min(_CHUNK, stop - positions[stream])
                    data = self._record.read_log(stream, positions[stream], size)
                    positions[stream] += len(data) or size
                    yield stream, data
            if not (follow and live) or min(positions.values()) >= end:
                return
            cancellation.sleep(_POLL)

    def wait(self, timeout: float | str | None = None, *, output: bool = True) -> Result:
        """The final result, with the logs as its output unless `output` is false.

        Raises `WaitTimeoutError` if the run is still going after `timeout`, and leaves it going.
        """
        seconds = None if timeout is None else parse_limit("delay", timeout, "--timeout")
        result = client.wait(self._record, seconds)
        return result.replace(stdout=self.logs(), stderr=self.logs("stderr")) if output else result

    def kill(self, signal: str | int = "TERM") -> bool:
        """Signal every process of the run. False if it had already ended."""
        number = signal_number(signal, "signal")
        if not self._record.is_live():
            return False
        client.require_supervisor(self._record, self._record.read())
        return client.ask(self._record, ("signal", number)) is not None

    def allow(self, *hosts: str, remove: bool = False) -> list[str]:
        """Add hosts to the allow-list while it runs, or `remove` them. Returns the whole list."""
        return client.allow(self._record, checks.text_list(hosts, "hosts"), removes=remove)

    def write(self, data: str | bytes) -> None:
        """Write to a job that was started with `stdin=True`, waiting until there is room.

        If its input is not open, this raises an error that is also a `BrokenPipeError`.
        """

        def goes_on() -> bool:
            cancellation.sleep(0)
            return self._record.is_live()

        content = input_bytes(data) or b""
        answer = client.ask(self._record, ("stdin",)) if self._is_live_job() else None
        if not (answer and answer[1] and feeding.feed(answer[1][0], content, goes_on)):
            raise _ClosedInputError(
                f"the input of {self.id} is not open; start a job with stdin=True, and write "
                "before it ends"
            )

    def close_stdin(self) -> None:
        """Safe to repeat."""
        if self._is_live_job():
            client.ask(self._record, ("close-stdin",))

    def _is_live_job(self) -> bool:
        fields = self._record.read()
        return (fields["kind"], fields["state"]) == ("job", "running")

    def remove(self, *, force: bool = False) -> bool:
        """Remove the record, and keep the id from starting anything for an hour.

        A live run needs `force`, which also takes an id that has not started yet. A live run
        that has copy-on-write changes is ended but its record is kept, and this returns False.
        If they cannot be saved, it goes on running and this raises.
        """
        return ending.remove(self._registry, self._record, force=force)


def ps() -> list[Status]:
    """Every stored run, sandbox and change set, oldest first."""
    found = []
    for record in Registry().records():
        try:
            found.append(status.of(record))
        except DamagedRecordError as error:
            found.append(Status(record.id, "damaged", message=str(error)))
        except UnknownIdError:
            continue
    return sorted(found, key=lambda entry: entry.created_at or 0)


def prune(
    older_than: float | str = 0, *, force: bool = False, on_kept: Notifier | None = None
) -> list[str]:
    """Remove spares, and what ended at least this long ago. Returns the ids.

    A change set with work that was never applied stays, unless `force` is true. `on_kept` is given
    the id of each; without it, the logger `sfw_sandbox` is told.
    """
    from .._cow import ledger, standing, stored

    latest = time.time() - parse_limit("delay", older_than, "--older-than")
    registry = Registry()
    found = []
    for record in registry.records():
        with suppress(DamagedRecordError, UnknownIdError):
            found.append((record, record.read()))
    old = {r.id for r, fields in found if fields.get("ended_at", fields["created_at"]) <= latest}
    over = {r.id for r, fields in found if r.id in old and fields["state"] in ("ended", "lost")}
    kept: set[str] = set()
    for record, fields in found:
        if fields.get("cow") and not force:
            if record.id in over and not standing.holds_work(record):
                continue
            kept |= over & {record.id, *stored.relies_on(record)}
    removed = []
    still_used: set[str | None] = set()
    for record, fields in found:
        if record.id in over and record.id not in kept and record.is_ours():
            stored.note_pruning(record, fields)
            registry.delete(record)
            removed.append(record.id)
        elif record.id in old and fields["kind"] == "spare":
            client.retire(record)
            removed.append(record.id)
        else:
            still_used |= {fields.get("directory"), fields.get("project")}
    unchanged.forget_all_but(still_used)
    ledger.forget_all_but(still_used)
    resumes.forget_all_but(still_used)
    registry.tidy()
    bundle.sweep()
    writers.claimed_paths()
    for kept_id in sorted(kept):
        (on_kept or _log_kept)(kept_id)
    return removed


def _log_kept(kept_id: str) -> None:
    client.log(f"kept {kept_id} for work that was not applied; prune(force=True) removes it")
