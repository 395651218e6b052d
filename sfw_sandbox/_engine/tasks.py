"""Running one of the worker's file tasks, and reading its untrusted answer."""

import errno
import os
import select
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .._launch import inputs
from .._launch.io import Io
from .._launch.outputs import Budget, Output
from .._model.checks import path_text
from .._model.errors import SandboxError, TooLargeError
from .._model.limits import Limits
from .._model.units import MIB, format_size
from .._plan.plan import JobSpec
from .._sys import system
from .._wire import entries
from .._wire.messages import ProtocolError
from .._wire.writing import in_bulk
from . import cancellation
from .container import Container
from .execute import execute
from .fileerrors import FileError, file_error

if TYPE_CHECKING:
    from .._cow.stacking import Base

Answer = TypeVar("Answer")

MAX_BYTES = 1 << 30
MAX_FILES = 100_000
_LIMITS = Limits(timeout=1200, total_memory_mib=None)
_MOST_CHANGED_FILES = 2_000_000
_MOST_IN_HOLES = 64 << 30


class Caps(NamedTuple):
    """How much a task's answer may hold. None lifts a cap."""

    size: int | None = MAX_BYTES
    files: int | None = MAX_FILES
    holes: int = 0

    def exceeded(self, what: str) -> TooLargeError:
        if what == "bytes":
            limit, name = format_size(self.size or 0), "--max-size (max_bytes)"
        else:
            limit, name = f"{self.files} files", "--max-files (max_files)"
        return TooLargeError(f"the transfer is larger than {limit}; raise {name}")


DEFAULT_CAPS = Caps()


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
    container: Container,
    task: tuple[object, ...],
    consume: Callable[[entries.Reader], Answer],
    caps: Caps = DEFAULT_CAPS,
    *,
    feed: Iterable[bytes] | None = None,
) -> Answer:
    spec = JobSpec(task=task, umask=container.plan.job.umask, limits=_LIMITS, stop_signal=9)
    consumer = _Consumer(lambda read: consume(entries.Reader(read, *caps)))
    result = execute(container.bare(), spec, Io(inputs.Chunks(feed) if feed else None, [consumer]))
    if result.status != "exited":
        raise SandboxError(result.message or "the sandbox ended during a transfer; see its status")
    if isinstance(consumer.failure, entries.TooLarge):
        raise caps.exceeded(consumer.failure.args[0])
    if isinstance(consumer.failure, ProtocolError) or result.message:
        said = consumer.failure or result.message
        raise SandboxError(f"the transfer broke off ({said}); try again when the files are at rest")
    if consumer.failure:
        try:
            raise consumer.failure
        finally:
            consumer.failure = None  # The cycle would hold descriptors until a collection.
    answer: Answer = consumer.answer
    return answer


def path_inside(container: Container, path: object) -> bytes:
    return os.fsencode(os.path.join(container.plan.job.workdir, path_text(path, "path")))


def first_entry(reader: entries.Reader, path: str) -> entries.Entry:
    entry = next(iter(reader), entries.Entry(entries.FAILURE, mode=errno.EIO))
    if entry.kind == entries.FAILURE:
        raise file_error(entry.mode, path)
    return entry


def expect_success(path: str) -> Callable[[entries.Reader], None]:
    def consume(reader: entries.Reader) -> None:
        for entry in reader:
            if entry.kind == entries.FAILURE:
                raise file_error(entry.mode, path, entry.name)

    return consume


def restore(container: Container, base: "Base") -> None:
    try:
        run_task(container, ("restore",), expect_success(""), feed=in_bulk(base.stream(), MIB))
    except FileError as error:
        raise base.failure(error) from None


def layer_reader(container: Container) -> Callable[[Callable[[entries.Reader], None]], bool]:
    """For a `Recorder`. It reads beside any running job, and no cancellation may lose changes."""
    beside = Container(container.plan, container.handle, is_shared=True)
    tmp_bytes = container.plan.boot.process.limits.tmp_mib * MIB
    room = tmp_bytes + _MOST_IN_HOLES
    # Only a worker that lies goes over these sizes. Symlinks need the slack.
    caps = Caps(4 * tmp_bytes + 256 * MIB, _MOST_CHANGED_FILES, room)

    def read(consume: Callable[[entries.Reader], None]) -> bool:
        try:
            with cancellation.Scope(None):
                run_task(beside, ("changes", room), consume, caps)
        except TooLargeError:
            return False
        return True

    return read
