"""The files of a long-lived sandbox."""

from __future__ import annotations

import builtins
import errno
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from .._engine import execute, tasks
from .._engine.destination import Destination
from .._engine.tasks import MAX_BYTES, MAX_FILES
from .._launch.handle import Handle
from .._model.config import path_text
from .._model.errors import SandboxError, describe, printable
from .._model.value import Value
from .._plan.hostpath import HostPath
from .._sys import system
from .._wire import entries
from .._wire.packing import Packer

if TYPE_CHECKING:
    from .._model.config import StrPath

Answer = TypeVar("Answer")
Progress = Callable[[int, int | None], None]

_TYPES = {
    entries.FILE: "file",
    entries.UNREAD: "file",
    entries.DIRECTORY: "directory",
    entries.LINK: "symlink",
}


class FileInfo(Value):
    """`type` is "file", "directory", "symlink" or "other"; `mtime` is in seconds since 1970."""

    name: str
    type: str
    size: int
    mode: int
    mtime: float


class Files:
    """Paths inside are relative to the sandbox's working directory, and have a command's rights.

    A failure inside raises an error that is both a `SandboxError` and an `OSError`. Transfers are
    refused beyond `max_bytes` (1 GiB) and `max_files` (100,000); None lifts either.
    """

    def __init__(self, handle: Callable[[], Handle]) -> None:
        self._handle = handle

    def _task(
        self,
        verb: str,
        path: StrPath,
        arguments: tuple[object, ...],
        consume: Callable[[entries.Reader], Answer],
        **options: Any,
    ) -> Answer:
        handle = self._handle()
        inside = os.path.join(handle.plan.workdir, path_text(path, "path"))
        return tasks.run_task(handle, (verb, os.fsencode(inside), *arguments), consume, **options)

    def read(self, path: StrPath, *, max_bytes: int | None = MAX_BYTES) -> bytes:
        def consume(reader: entries.Reader) -> bytes:
            entry = _top(reader, path)
            if entry.kind != entries.FILE:
                code = errno.EISDIR if entry.kind == entries.DIRECTORY else errno.EINVAL
                raise tasks.file_error(code, os.fsdecode(path))
            return reader.content()

        return self._task("pack", path, ({"depth": 0}, False), consume, max_bytes=max_bytes)

    def write(self, path: StrPath, data: bytes | str, *, mode: int | None = None) -> None:
        """Write a file, making the directories above it."""
        feed = [execute.input_bytes(data) or b""]
        self._task("write", path, (mode,), tasks.expect_success(os.fsdecode(path)), feed=feed)

    def list(
        self, path: StrPath = ".", *, max_files: int | None = MAX_FILES
    ) -> builtins.list[FileInfo]:
        def consume(reader: entries.Reader) -> builtins.list[FileInfo]:
            if _top(reader, path).kind != entries.DIRECTORY:
                raise tasks.file_error(errno.ENOTDIR, os.fsdecode(path))
            return [
                FileInfo(
                    os.fsdecode(e.name), _TYPES.get(e.kind, "other"), e.size, e.mode, e.time / 1e9
                )
                for e in reader
                if e.kind != entries.FAILURE
            ]

        options = {"depth": 1, "largest": -1}
        return self._task("pack", path, (options, False), consume, max_files=max_files)

    def exists(self, path: StrPath) -> bool:
        try:
            options = {"depth": 0, "largest": -1}
            self._task("pack", path, (options, False), lambda reader: _top(reader, path))
        except tasks.FileError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise
            return False
        return True

    def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        """Remove a file, a link or an empty directory; or with `recursive`, any directory."""
        self._task("remove", path, (recursive,), tasks.expect_success(os.fsdecode(path)))

    def upload(
        self,
        source: StrPath,
        destination: StrPath,
        *,
        max_bytes: int | None = MAX_BYTES,
        max_files: int | None = MAX_FILES,
        progress: Progress | None = None,
    ) -> builtins.list[str]:
        """Copy a file or directory in, as `cp -r` would. Returns a line for each thing left out."""
        origin = path_text(source, "source")
        named = HostPath(origin, "the source", self._handle().plan.distrust())
        try:
            fd = named.open(os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError as error:
            raise tasks.file_error(error.errno or errno.EIO, origin) from None
        try:
            return self._upload(fd, origin, destination, max_bytes, max_files, progress)
        finally:
            os.close(fd)

    def _upload(
        self,
        fd: int,
        origin: str,
        destination: StrPath,
        max_bytes: int | None,
        max_files: int | None,
        progress: Progress | None,
    ) -> builtins.list[str]:
        packer = Packer(b"/proc/self/fd/%d" % fd)
        total = packer.total()
        if max_bytes is not None and total.size > max_bytes:
            raise tasks.too_large("bytes", max_bytes, max_files)
        if max_files is not None and total.time > max_files:
            raise tasks.too_large("files", max_bytes, max_files)
        left_out: builtins.list[tuple[bytes, str]] = []
        chunks = packer.chunks()
        reader = entries.Reader(lambda size: next(chunks))
        reader.total = total.size
        if progress:
            reader.on_progress = system.with_our_signal_mask(progress)

        def feed() -> Iterator[bytes]:
            for entry in reader:
                if entry.kind in (entries.FAILURE, entries.SPECIAL):
                    why = (
                        os.strerror(entry.mode)
                        if entry.kind == entries.FAILURE
                        else "a special file"
                    )
                    left_out.append((os.path.join(os.fsencode(origin), entry.name), why))
                else:
                    yield entry.encode()
                    yield from map(bytes, reader.chunks())
            yield entries.Entry(entries.END).encode()

        check = tasks.expect_success(os.fsdecode(destination))
        self._task("unpack", destination, (_last_name(origin),), check, feed=feed())
        return _lines(left_out)

    def download(
        self,
        source: StrPath,
        destination: StrPath,
        *,
        max_bytes: int | None = MAX_BYTES,
        max_files: int | None = MAX_FILES,
        progress: Progress | None = None,
    ) -> builtins.list[str]:
        """Copy a file or directory out, as `cp -r` would. Returns a line for each thing left out.

        An existing file keeps its mode, and a new one obeys the umask. Nothing is written outside
        `destination`. Special files, setuid bits and links that lead out of the copy are left
        out, and so are `.git` and hidden paths unless `destination` names them.
        """
        target, plan = path_text(destination, "destination"), self._handle().plan
        named = place = HostPath(target, "the destination", plan.distrust(), writes=True)
        is_into = os.path.isdir(named.real) or target.endswith("/")
        if is_into and (name := _last_name(os.fsdecode(source))):
            inside = os.path.join(target, os.fsdecode(name))
            place, is_into = (
                HostPath(inside, "the destination", plan.distrust(), writes=True),
                False,
            )
        directory, top = (place.real, "") if is_into else os.path.split(place.real)
        observer = progress and system.with_our_signal_mask(progress)

        def consume(reader: entries.Reader) -> builtins.list[str]:
            reader.on_progress = observer or reader.on_progress
            first = _top(reader, source)
            try:
                if first.kind == entries.FILE and _is_stream(place):
                    with open(place.open(os.O_WRONLY | os.O_TRUNC | os.O_NOCTTY), "wb") as stream:
                        stream.writelines(reader.chunks())
                    return []
                with Destination(directory, named.real, plan.guarded) as into:
                    into.unpack(os.fsencode(top), first, reader)
                    return into.left_out()
            except OSError as error:
                raise SandboxError(
                    f"cannot write to {target} ({printable(describe(error))}); "
                    "choose another destination"
                ) from None

        caps = {"max_bytes": max_bytes, "max_files": max_files}
        return self._task("pack", source, ({}, True), consume, **caps)


def _is_stream(place: HostPath) -> bool:
    """Such as /dev/stdout, /dev/null or a named pipe, which is written to and never replaced."""
    is_plain = os.path.isfile(place.real) or os.path.isdir(place.real)
    return bool(place.descriptor_link) or (os.path.exists(place.real) and not is_plain)


def _top(reader: entries.Reader, path: StrPath) -> entries.Entry:
    entry = next(iter(reader), entries.Entry(entries.FAILURE, mode=errno.EIO))
    if entry.kind == entries.FAILURE:
        raise tasks.file_error(entry.mode, os.fsdecode(path))
    return entry


def _last_name(path: str) -> bytes:
    """Empty for `dir/.`, which means the directory's contents."""
    name = os.fsencode(os.path.basename(path.rstrip("/")))
    return name if entries.is_safe_name(name) else b""


def _lines(left_out: list[tuple[bytes, str]]) -> list[str]:
    return [f"{printable(os.fsdecode(name))}: {why}" for name, why in left_out]
