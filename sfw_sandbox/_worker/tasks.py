"""Jobs that the worker does itself, in a fork: quicker than a program, and needing none.

A task answers on stdout with a stream of entries. It keeps the worker's real user, so no job can
signal it, and gives up the worker's capabilities.
"""

import errno
import posix

from .._wire import entries, unpacking
from .._wire.entries import Entry
from .._wire.packing import Packer
from .._wire.signals import signal
from .._wire.writing import in_bulk, make_directories, write_all
from . import privileges, spawn
from .mounts import DIRECTORY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from typing import Any

    from .accounts import Account
    from .upper import Upper

_CHUNK = 256 * 1024
# These are stopped by TERM and never by KILL, so that they can remove a half-written file.
TIDY = ("write", "unpack", "copy")
_FOR_UPPERS = ("layer", "written")


def start(
    task: "Sequence[Any]", streams: dict[int, int], account: "Account | None", uppers: "list[Upper]"
) -> int:
    """In an image it has the rights of the `account`. Those for `uppers` keep the worker's."""
    verb, *arguments = task

    def child() -> int:
        for number, fd in streams.items():
            posix.dup2(fd, number)
        if verb in _FOR_UPPERS:
            spawn.keep_only(*streams, *(fd for upper in uppers for fd in upper.descriptors))
            arguments.append(uppers)
        else:
            spawn.keep_only(*streams)
            if account:
                account.take_for_task()
            privileges.keep_capabilities(account.capabilities if account else [])
        if verb in TIDY:
            signal.signal(signal.SIGTERM, _give_up)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        try:
            _TASKS[verb](*arguments)
        except OSError as error:
            name = error.filename if verb in ("unpack", "layer") and error.filename else b""
            name = name if entries.is_safe_name(name) else b""
            _answer([Entry(entries.FAILURE, name, error.errno or errno.EIO).encode()])
        _answer([Entry(entries.END).encode()])
        return 0

    return spawn.fork(child)


def _give_up(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)
    raise OSError(errno.ECANCELED, "")


def _answer(chunks: "Iterable[bytes]") -> None:
    for data in in_bulk(chunks, _CHUNK):
        write_all(1, data)


def _pause(stop_signal: int) -> None:
    """The first process of a long-lived sandbox, which lasts as long as this does."""
    ending = {signal.SIGTERM, signal.SIGINT, stop_signal} - {signal.SIGKILL, signal.SIGSTOP}
    for number in ending:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ending)
    while True:
        signal.pause()


def _pack(path: bytes, options: "dict[str, Any]", with_total: bool) -> None:
    packer = Packer(path, **options)
    if with_total:
        _answer([packer.total().encode()])
    _answer(packer.chunks())


def _fetch(paths: list[bytes], largest: int) -> None:
    """One stream for each path, in a row."""
    for path in paths:
        _answer(Packer(path, largest=largest).chunks())


def _layer(uppers: "list[Upper]") -> None:
    for upper in uppers:
        _answer(upper.as_entries())


def _written(uppers: "list[Upper]") -> None:
    for upper in uppers:
        _answer(upper.written())


def _copy(copies: dict[bytes, bytes]) -> None:
    for source, path in copies.items():
        _unpack(path, b"", filter(None, Packer(source, follow=False).chunks()))


def _unpack(path: bytes, source_name: bytes, chunks: "Iterator[bytes] | None" = None) -> None:
    directory, top = unpacking.destination(path, source_name)
    make_directories(directory)
    with unpacking.Tree(posix.open(directory, posix.O_PATH | posix.O_DIRECTORY)) as tree:
        reader = entries.Reader(lambda _: next(chunks, b"") if chunks else posix.read(0, _CHUNK))
        for entry in reader:
            name = b"/".join(filter(None, (top, entry.name)))
            try:
                _place(tree, name, entry, reader)
            except OSError as error:
                raise OSError(error.errno, "", entry.name) from None


def _place(tree: unpacking.Tree, name: bytes, entry: Entry, reader: entries.Reader) -> None:
    if entry.kind == entries.DIRECTORY:
        if name:
            tree.make_directory(name, entry.mode)
    elif entry.kind == entries.FAILURE:
        raise OSError(entry.mode, "")
    elif not name:
        raise OSError(errno.ENOTDIR, "")
    elif entry.kind == entries.LINK:
        tree.make_link(name, reader.link_target())
    elif entry.kind != entries.SPECIAL:
        tree.write_file(name, reader.chunks(), entry.mode, entry.time)


def _write(path: bytes, mode: int | None, size: int) -> None:
    from .replacing import write

    make_directories(path.rpartition(b"/")[0])
    write(path, _input_of(size), mode)


def _input_of(size: int) -> "Iterator[bytes]":
    """A caller that dies only closes the pipe, so the size tells whether all has come."""
    while chunk := posix.read(0, _CHUNK):
        size -= len(chunk)
        yield chunk
    if size:
        raise OSError(errno.EPIPE, "")


def _remove(path: bytes, recursive: bool, is_own: bool = False) -> None:
    """`is_own` is for a job's private directory, which goes even if a part of it is read-only."""
    if posix.lstat(path).st_mode >> 12 != DIRECTORY:
        posix.unlink(path)
        return
    if recursive:
        if is_own:
            posix.chmod(path, 0o700)
        for name in posix.listdir(path):
            _remove(path + b"/" + name, True, is_own)
    posix.rmdir(path)


_TASKS: "dict[str, Any]" = {
    "pause": _pause,
    "pack": _pack,
    "fetch": _fetch,
    "layer": _layer,
    "written": _written,
    "copy": _copy,
    "unpack": _unpack,
    "write": _write,
    "remove": _remove,
}
