"""Running one of the worker's file tasks, and reading its untrusted answer."""

import os
import select
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .._config.checks import path_text
from .._config.errors import SandboxError
from .._config.limits import Limits
from .._config.result import CANNOT_EXECUTE
from .._runsc.answers import DEFAULT_CAPS, Caps
from .._runsc.lease import Lease
from .._runsc.plan import JobSpec
from .._sys import system
from .._wire import entries
from .._wire.messages import ProtocolError
from . import inputs
from .execute import execute
from .io import Io
from .outputs import Budget, Output

Answer = TypeVar("Answer")

_LIMITS = Limits(timeout=1200, total_memory_mib=None)


class _Consumer(Output):
    def __init__(self, consume: Callable[[Callable[[int], bytes]], Any]) -> None:
        super().__init__([1], lambda data: None)
        self._consume = consume
        self.failure: Exception | None = None
        self.answer: Any = None

    def pump(self, pipe: int, budget: Budget, abandoned: system.Flag) -> None:
        def read(size: int) -> bytes:
            system.poll({pipe: select.POLLIN, abandoned.fd: select.POLLIN}, None)
            data = b"" if abandoned.is_set else os.read(pipe, size)
            return data if self.may_pass() else b""

        system.resize_pipe(pipe, 1 << 20)
        try:
            self.answer = self._consume(read)
        except Exception as error:
            self.failure = error  # The pipe closes next, which ends the task.


def run_task(
    lease: Lease,
    task: tuple[object, ...],
    consume: Callable[[entries.Reader], Answer],
    caps: Caps = DEFAULT_CAPS,
    *,
    feed: Iterable[bytes] | None = None,
    user: str | None = None,
) -> Answer:
    """In an image it has the rights of the `user`, by default the sandbox's."""
    job = lease.plan.job
    spec = JobSpec(task=task, umask=job.umask, limits=_LIMITS, stop_signal=9)
    spec = spec.replace(user=job.user if user is None else user)
    consumer = _Consumer(lambda read: consume(entries.Reader(read, *caps)))
    result = execute(lease.bare(), spec, Io(inputs.Chunks(feed) if feed else None, [consumer]))
    if result._lacked:
        result._delivered()
    if result.status != "exited":
        raise SandboxError(result.message or "the sandbox ended during a transfer; see its status")
    if isinstance(consumer.failure, entries.TooLarge):
        raise caps.exceeded(consumer.failure.args[0])
    if isinstance(consumer.failure, ProtocolError) or result.exit_code == CANNOT_EXECUTE:
        said = consumer.failure or result.message
        raise SandboxError(f"the transfer broke off ({said}); try again when the files are at rest")
    if consumer.failure:
        try:
            raise consumer.failure
        finally:
            consumer.failure = None  # The cycle would hold descriptors until a collection.
    answer: Answer = consumer.answer
    return answer


def listing(lease: Lease, path: str, depth: int, user: str | None = None) -> list[entries.Entry]:
    """The entry of `path` itself, and those below it, without content."""
    task = ("pack", os.fsencode(path), {"depth": depth, "largest": -1, "follow": False}, False)
    return run_task(lease, task, list, Caps(files=1_000_000), user=user)


def path_inside(lease: Lease, path: object) -> bytes:
    named = lease.plan.boot.home.expanded(path_text(path, "path"))
    return os.fsencode(os.path.join(lease.plan.job.workdir, named))
