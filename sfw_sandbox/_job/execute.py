"""Running a job. Every command, snippet and file task goes through here."""

from __future__ import annotations

from .._config.errors import SandboxError, describe
from .._config.limits import CAPTURED_OUTPUT
from .._config.result import NOT_FOUND, Result
from .._runsc import cancellation
from .._runsc.lease import Ending, Lease
from .._runsc.plan import JobSpec
from .inputs import Input
from .io import Io
from .outputs import Capture, Output
from .running import RunningJob


def execute(lease: Lease, spec: JobSpec, io: Io, *, if_missing: str = "") -> Result:
    """Start the job, wait for its verdict, and let each attachment add to that.

    With `if_missing`, it is our failure and not the job's if its program is not found.
    """
    if io.keeps_output and spec.limits.max_output is None:
        spec = spec.with_defaults(max_output=CAPTURED_OUTPUT)
    spec = spec.replace(is_only_job=not lease.is_shared)
    try:
        inputs, outputs = _streams(spec, io)
        if not spec.clipboard:
            for output in outputs:
                output.guard_clipboard()
        job = RunningJob(lease.handle, spec, inputs, outputs)
    except OSError as error:
        raise SandboxError(
            f"cannot start the job ({describe(error)}); check this process's `ulimit -n`"
        ) from None
    try:
        io.follow(job)
        result = job.wait(cancellation.current())
    finally:
        io.follow(None)
    if captured := [output.value() for output in outputs if isinstance(output, Capture)]:
        result = result.replace(stdout=captured[0], stderr=captured[1])
    tail = b"\n".join(output.tail for output in outputs)
    result = lease.conclude(result, Ending(spec, tail, job.could_not_start, job.left_files))
    if if_missing and job.could_not_start and result.exit_code == NOT_FOUND:
        raise SandboxError(if_missing)
    return result


def _streams(spec: JobSpec, io: Io) -> tuple[dict[int, Input], list[Output]]:
    stdin, outputs = io.streams()
    inputs = {0: stdin.seekable(), **io.more_inputs}
    if not spec.pass_fds:
        return inputs, [*outputs, *io.more_outputs]
    if taken := [n for output in io.more_outputs for n in output.numbers if n in spec.pass_fds]:
        raise SandboxError(f"this job needs descriptor {taken[0]} itself; pass another number")
    from .descriptors import relay

    passed, outputs = relay(spec.pass_fds, outputs)
    return inputs | passed, [*outputs, *io.more_outputs]
