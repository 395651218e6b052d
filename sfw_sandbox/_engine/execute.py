"""Running one job in a booted sandbox, with its output captured or in the foreground."""

from __future__ import annotations

import os

from .._launch import inputs
from .._launch.job import from_plan
from .._launch.outputs import Capture
from .._launch.process import RunningJob
from .._model.errors import CommandError, SandboxError, describe
from .._model.limits import CAPTURED_OUTPUT, Limits, with_defaults
from . import cancellation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from .._launch.foreground import Foreground
    from .._launch.handle import Handle
    from .._launch.job import JobSpec
    from .._launch.outputs import Output
    from .._model.result import AnyResult, Result
    from .._sys.system import Flag

    Observer = Callable[[bytes], object]


def start(
    handle: Handle, job: JobSpec, stdin: inputs.Input, outputs: Sequence[Output]
) -> RunningJob:
    try:
        return RunningJob(handle, job, stdin, outputs)
    except OSError as error:
        raise SandboxError(
            f"cannot start the job ({describe(error)}); check this process's `ulimit -n`"
        ) from None


def finish(process: RunningJob, cancel: Flag | None = None) -> Result:
    result = process.wait(cancel or cancellation.current())
    plan = process.handle.plan
    found = list(plan.notices)
    output = b"\n".join(stream.tail for stream in process.outputs)
    program = process.job.argv[0] if process.could_not_start and process.job.argv else None
    if not result.ok and (output.strip() or program or result.signal):
        from .._plan import hints

        found += hints.for_failure(plan, program, os.fsdecode(output), result.signal)
    return result.replace(hints=found)


def warm_up(handle: Handle) -> None:
    """For a sandbox that is booted ahead: the first job in one takes half as long again."""
    order = from_plan(handle.plan, ["/bin/true"], workdir="/")
    limits = Limits(timeout=5, total_memory_mib=None)
    start_captured(handle, order.replace(env={}, limits=limits), None).wait()


def with_denials(result: AnyResult, denied: list[str] | None) -> AnyResult:
    if denied is None:
        return result
    hints = [f"{host} was refused; to allow it, add --allow-net {host}" for host in denied[:3]]
    return result.replace(denied_hosts=denied, hints=[*result.hints, *hints])


def input_bytes(data: str | bytes | None) -> bytes | None:
    if isinstance(data, str):
        return data.encode(errors="surrogateescape")
    if data is not None and not isinstance(data, bytes | bytearray | memoryview):
        raise SandboxError("input must be bytes or str; read the file first")
    return data and bytes(data)


def capped(job: JobSpec) -> JobSpec:
    """Output that is kept, in memory or on disk, has a cap unless the user lifted it."""
    return job.replace(limits=with_defaults(job.limits, max_output=CAPTURED_OUTPUT))


def start_captured(
    handle: Handle,
    job: JobSpec,
    data: bytes | None,
    observers: tuple[Observer | None, Observer | None] = (None, None),
    extra: Sequence[Output] = (),
) -> RunningJob:
    outputs = [Capture(1, observers[0]), Capture(2, observers[1]), *extra]
    return start(handle, capped(job), inputs.from_data(data), outputs)


def finish_captured(process: RunningJob) -> Result:
    result = finish(process)
    captured = [output.value() for output in process.outputs if isinstance(output, Capture)]
    return result.replace(stdout=captured[0], stderr=captured[1]) if captured else result


def start_in(
    foreground: Foreground,
    handle: Handle,
    job: JobSpec,
    captured: bool,
    extra: Sequence[Output] = (),
) -> RunningJob:
    foreground.check()
    stdin, outputs = foreground.streams(captured=captured)
    return start(handle, capped(job) if captured else job, stdin, [*outputs, *extra])


def finish_in(foreground: Foreground, process: RunningJob) -> Result:
    try:
        foreground.attach(process)
        return finish_captured(process)
    finally:
        foreground.detach()


def deliver(result: AnyResult, *, check: bool, text: bool) -> AnyResult:
    """The API's rule: the launcher's own failure raises, and the command's does on request."""
    if result.status == "error" and not getattr(result, "refused_artifacts", None):
        raise SandboxError(result.message)
    if text:
        result = result.replace(
            stdout=result.stdout.decode(errors="replace"),
            stderr=result.stderr.decode(errors="replace"),
        )
    if check and not result.ok:
        raise CommandError(result)
    return result
