"""Running a job. Every command, snippet and file task goes through here."""

from __future__ import annotations

from .._launch.inputs import Input
from .._launch.io import Io
from .._launch.outputs import Capture, Output
from .._launch.running import RunningJob
from .._model.errors import SandboxError, describe
from .._model.limits import CAPTURED_OUTPUT
from .._model.result import Result
from .._plan.plan import JobSpec
from . import cancellation
from .container import Container


def execute(container: Container, spec: JobSpec, io: Io) -> Result:
    """Start the job, wait for its verdict, and let each attachment add to that."""
    if io.keeps_output:
        spec = spec.with_defaults(max_output=CAPTURED_OUTPUT)
    spec = spec.replace(alone=not container.is_shared)
    try:
        inputs, outputs = _streams(container, spec, io)
        if not spec.clipboard:
            for output in outputs:
                output.guard_clipboard()
        job = RunningJob(container.handle, spec, inputs, [*outputs, *container.outputs])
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
    for attachment in container.attachments:
        result = attachment.after_job(result, job)
    return result


def _streams(container: Container, spec: JobSpec, io: Io) -> tuple[dict[int, Input], list[Output]]:
    stdin, outputs = io.streams()
    inputs = {0: stdin.seekable(), **container.inputs}
    if not spec.pass_fds:
        return inputs, list(outputs)
    if taken := [n for output in container.outputs for n in output.numbers if n in spec.pass_fds]:
        raise SandboxError(f"this job needs descriptor {taken[0]} itself; pass another number")
    from .._launch.descriptors import relay

    more_inputs, outputs = relay(spec.pass_fds, outputs)
    return inputs | more_inputs, outputs
