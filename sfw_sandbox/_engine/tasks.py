"""Running one of the worker's file tasks, and reading its untrusted answer."""

from __future__ import annotations

import os
import select
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .._launch import inputs, job
from .._launch.handle import Handle
from .._launch.outputs import Budget, Output
from .._model.errors import SandboxError, printable
from .._model.units import format_size
from .._sys import system
from .._wire import entries
from .._wire.messages import ProtocolError
from . import cancellation, execute

Answer = TypeVar("Answer")

MAX_BYTES = 1 << 30
MAX_FILES = 100_000
TIMEOUT = 1200


class FileError(SandboxError, OSError):
    """A file inside could not be read or written. It has an `errno`."""

    def __str__(self) -> str:
        return f"{printable(self.filename)}: {self.strerror}; check the path and its rights"


class MissingFileError(FileError, FileNotFoundError):
    pass


class TooLargeError(SandboxError):
    pass


def file_error(code: int, path: str, below: bytes = b"") -> FileError:
    full = os.path.join(path, os.fsdecode(below)) if below else path
    return (MissingFileError if code == 2 else FileError)(code, os.strerror(code), full)


def too_large(what: str, max_bytes: int | None, max_files: int | None) -> SandboxError:
    if what == "bytes":
        limit, name = format_size(max_bytes or 0), "--max-size (max_bytes)"
    else:
        limit, name = f"{max_files} files", "--max-files (max_files)"
    return TooLargeError(f"the transfer is larger than {limit}; raise {name}")


class _Consumer(Output):
    def __init__(self, consume: Callable[[Callable[[int], bytes]], Any]) -> None:
        super().__init__([1], lambda data: None)
        self._consume = consume
        self.failure: Exception | None = None
        self.answer: Any = None

    def pump(self, pipe: int, budget: Budget, abandoned: system.Flag) -> None:
        def read(size: int) -> bytes:
            system.poll({pipe: select.POLLIN, abandoned.fd: select.POLLIN}, None)
            return b"" if abandoned.is_set else os.read(pipe, size)

        system.resize_pipe(pipe, 1 << 20)
        try:
            self.answer = self._consume(read)
        except Exception as error:
            self.failure = error  # The pipe closes next, which ends the task.


def run_task(
    handle: Handle,
    task: tuple[object, ...],
    consume: Callable[[entries.Reader], Answer],
    *,
    feed: Iterable[bytes] | None = None,
    max_bytes: int | None = MAX_BYTES,
    max_files: int | None = MAX_FILES,
    max_holes: int = 0,
    alone: bool = False,
    cancellable: bool = True,
) -> Answer:
    order = job.from_plan(handle.plan, [], workdir="/").replace(task=task, alone=alone)
    lifted = {"max_output": None, "total_memory_mib": None, "cpu_time": None}
    order = order.replace(limits=order.limits.replace(timeout=TIMEOUT, **lifted), stop_signal=9)
    consumer = _Consumer(
        lambda read: consume(entries.Reader(read, max_bytes, max_files, max_holes))
    )
    process = execute.start(
        handle, order, inputs.Chunks(feed) if feed else inputs.Input(), [consumer]
    )
    result = process.wait(cancellation.current() if cancellable else None)
    if result.status != "exited":
        raise SandboxError(result.message or "the sandbox ended during a transfer; see its status")
    if isinstance(consumer.failure, entries.TooLarge):
        raise too_large(consumer.failure.args[0], max_bytes, max_files)
    if isinstance(consumer.failure, ProtocolError) or process.could_not_start:
        said = consumer.failure or result.message
        raise SandboxError(f"the transfer broke off ({said}); try again when the files are at rest")
    if consumer.failure:
        try:
            raise consumer.failure
        finally:
            consumer.failure = None  # The cycle would hold descriptors until a collection.
    answer: Answer = consumer.answer
    return answer


def expect_success(path: str) -> Callable[[entries.Reader], None]:
    def consume(reader: entries.Reader) -> None:
        for entry in reader:
            if entry.kind == entries.FAILURE:
                raise file_error(entry.mode, path, entry.name)

    return consume
