"""The host's side of its talk with the worker about the workspace. See _worker/workspace.py."""

import errno
import itertools
import os
import select
from collections.abc import Callable, Iterable, Iterator

from .._config.errors import SandboxError
from .._runsc.handle import Handle
from .._sys import forking, system
from .._wire import entries, messages
from .._wire.writing import in_bulk
from .blobs import Chunks

Order = tuple[object, ...]

_PATIENCE_SECONDS = 120
_PIECE = 1 << 20
_MOST_ENTRIES = 2_000_000
_MOST_IN_HOLES = 64 << 30


class BrokenLinkError(SandboxError):
    """Nothing more can be learnt of the workspace."""


class Link:
    """`bell` is readable once jobs have written something that has not been asked for."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._broken: str | None = None
        their_orders, self._orders = forking.private_pipe()
        self._answers, their_answers = forking.private_pipe()
        self.bell, their_bell = forking.private_pipe()
        try:
            for fd in (self._orders, self._answers, self.bell):
                os.set_blocking(fd, False)
            for fd in (self._orders, self._answers):
                system.resize_pipe(fd, _PIECE)
            handle.request(messages.WORKSPACE, [their_orders, their_answers, their_bell])
        finally:
            for fd in (their_orders, their_answers, their_bell):
                os.close(fd)

    @property
    def is_broken(self) -> bool:
        return self._broken is not None or not self._handle.is_alive()

    def give(self, orders: Iterable[Order]) -> tuple[dict[str, int], list[str]]:
        """Returns the errno of each that failed, by its path, and any names that were listed."""
        failures, names = {}, []

        def consume(reader: entries.Reader) -> None:
            for entry in reader:
                if entry.kind == entries.FAILURE:
                    failures[os.fsdecode(entry.name)] = entry.mode
                else:
                    names.append(os.fsdecode(entry.name))

        self._exchange(orders, 0, consume)
        return failures, names

    def read_changes(self, again: Iterable[str], consume: Callable[[entries.Reader], None]) -> None:
        """All since the last call, and the paths that are wanted `again`."""
        if system.readable(self.bell):
            os.read(self.bell, 4096)
        # Only a worker that lies sends more than its layer holds. Symlinks need the slack.
        meter = self._handle.meter
        room = meter.layer_bytes() + meter.delivered_bytes + _MOST_IN_HOLES
        self._exchange((("forget", os.fsencode(path)) for path in again), room, consume)

    def _exchange(
        self, orders: Iterable[Order], room: int, consume: Callable[[entries.Reader], None]
    ) -> None:
        if self._broken:
            raise BrokenLinkError(self._broken)
        why: str | None = "a transfer broke off"
        try:
            orders = itertools.chain(orders, [("end", room)])
            for data in in_bulk(map(messages.encode_order, orders), _PIECE):
                self._write(data)
            consume(entries.Reader(self._read, 4 * room, _MOST_ENTRIES, 4 * room))
        except entries.TooLarge:
            why = "there were too many bytes or files"
        except (messages.ProtocolError, BrokenPipeError) as error:
            is_alive = self._handle.is_alive()
            why = f"{why} ({error})" if is_alive else "the sandbox has died"
        else:
            why = None
        finally:
            self._broken = why
        if self._broken:
            raise BrokenLinkError(self._broken)

    def _wait(self, fd: int, event: int) -> None:
        # By the second, so that the time for which we ourselves were stopped does not count.
        for _ in range(_PATIENCE_SECONDS):
            if ready := system.poll({fd: event, self._handle.sentry: select.POLLIN}, 1):
                if fd in ready:
                    return
                break
        raise BrokenPipeError(errno.EPIPE, "the worker does not answer")

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            self._wait(self._orders, select.POLLOUT)
            rest = rest[os.write(self._orders, rest) :]

    def _read(self, size: int) -> bytes:
        try:
            self._wait(self._answers, select.POLLIN)
        except BrokenPipeError:
            return b""
        return os.read(self._answers, size)

    def close(self) -> None:
        self._broken = self._broken or "the run has ended"
        for fd in (self._orders, self._answers, self.bell):
            forking.close_private(fd)


def file_orders(
    path: str, mode: int, time: int, chunks: Chunks, *, in_place: bool = False
) -> Iterator[Order]:
    start: Order = ("put_file", os.fsencode(path), mode, time, in_place)
    pieces = map(bytes, chunks)
    piece = next(pieces, b"")
    for following in pieces:
        yield (*start, piece, True)
        start, piece = ("more",), following
    yield (*start, piece, False)
