"""Streaming many jobs through an executor, in memory that does not grow with their number."""

import codecs
import io
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

from .. import Pool
from .._config import text
from .._config.config import Config
from .._config.errors import SandboxError
from .._config.limits import pool_size
from .._sys import system
from . import requests

# Room for 100 MiB of files in base64.
LONGEST_LINE = 150 * 1024 * 1024
_RESULTS_HELD_A_JOB = 32

Answer = dict[str, Any]


class Executor(Protocol):
    @property
    def width(self) -> int:
        """How many jobs can run at once. It may grow."""

    def submit(self, number: int, line: bytes, done: Callable[[Answer], None]) -> None: ...

    def close(self) -> None: ...


class LocalExecutor:
    def __init__(
        self, config: Config, settings: requests.Settings, size: int | None, reuse: int
    ) -> None:
        self.width = pool_size(size, reuse)
        sandboxes = requests.sandboxes_for(self.width, reuse)
        self._pool = Pool(config, sandboxes, reuse=reuse, **settings.for_pool)
        self._settings = settings
        self._threads = ThreadPoolExecutor(self.width)

    def submit(self, number: int, line: bytes, done: Callable[[Answer], None]) -> None:
        def finished(future: Future[Answer]) -> None:
            if not future.cancelled():
                error = future.exception()
                done(requests.failure(number, repr(error)) if error else future.result())

        future = self._threads.submit(requests.answer, self._pool, self._settings, number, line)
        future.add_done_callback(finished)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._pool.close()


def read_lines(source: io.BufferedReader) -> Iterator[tuple[int, bytes | SandboxError]]:
    """Each line that is not blank, in UTF-8 or as the reason to refuse it, with its number."""
    encoding = text.encoding_of(source.peek(4))
    # Damage is passed on as it is, so that only the line that holds it is refused.
    wide = None if "utf-8" in encoding else io.TextIOWrapper(source, encoding, "surrogatepass")

    def read(size: int) -> bytes:
        return wide.readline(size).encode(errors="surrogatepass") if wide else source.readline(size)

    number = 1
    try:
        while line := read(LONGEST_LINE + 1):
            if len(line) > LONGEST_LINE:
                while line and not line.endswith(b"\n"):
                    line = read(1 << 20)
                yield number, SandboxError("it is over 150 MiB; mount large files with --ro")
            elif line := line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n\x1a"):
                yield number, line
            number += 1
    except UnicodeDecodeError:
        yield number, SandboxError(f"the rest is not valid {encoding.upper()}; save it as UTF-8")


class Batch:
    def __init__(self, source: io.BufferedReader, executor: Executor, *, ordered: bool) -> None:
        self._source = source
        self._executor = executor
        self._ordered = ordered
        # (position, answer); or the number of jobs, at the end of input; or None, to stop.
        self._events: queue.SimpleQueue[tuple[int, Answer] | int | None] = queue.SimpleQueue()
        self._running, self._unwritten = threading.Semaphore(0), threading.Semaphore(0)
        self._width = 0
        self.total: int | None = None

    def interrupt(self) -> None:
        """Safe in a signal handler. The results that are in are still given out."""
        self._events.put(None)

    def answers(self) -> Iterator[Answer]:
        reader = system.Task(self._read)
        held: dict[int, Answer] = {}
        written = 0
        while written != self.total:
            event = self._events.get()
            if event is None:
                yield from (held[position] for position in sorted(held))
                return
            if isinstance(event, int):
                self.total = event
                continue
            held[event[0] if self._ordered else written] = event[1]
            while written in held:
                yield held.pop(written)
                written += 1
                self._unwritten.release()
        reader.join()
        if reader.error:
            raise reader.error

    def _read(self) -> None:
        count = 0
        try:
            for number, line in read_lines(self._source):
                self._submit(count, number, line)
                count += 1
        finally:
            self._events.put(count)

    def _follow_width(self) -> None:
        if (more := self._executor.width - self._width) > 0:
            self._width += more
            self._running.release(2 * more)
            self._unwritten.release(_RESULTS_HELD_A_JOB * more)

    def _submit(self, position: int, number: int, line: bytes | SandboxError) -> None:
        def done(answer: Answer) -> None:
            self._events.put((position, answer))
            self._running.release()

        for room in (self._unwritten, self._running):
            self._follow_width()
            while not room.acquire(timeout=1):
                self._follow_width()
        if isinstance(line, SandboxError):
            done(requests.failure(number, str(line)))
        else:
            self._executor.submit(number, line, done)
