"""The files of a long-lived sandbox."""

from __future__ import annotations

import builtins
import errno
import os
from collections.abc import Callable
from typing import TypeVar

from .._config.checks import input_bytes, path_text
from .._config.types import StrPath
from .._config.value import Value
from .._daemon.attached import Attached
from .._job import copying, tasks
from .._job.commands import JobOptions
from .._job.copying import Progress
from .._runsc.answers import (
    DEFAULT_CAPS,
    MAX_BYTES,
    MAX_FILES,
    Caps,
    FileError,
    expect_success,
    file_error,
    first_entry,
)
from .._wire import entries

Answer = TypeVar("Answer")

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

    def __init__(self, source: Attached, user: str | None = None) -> None:
        self._source = source
        self._user = user

    def as_user(self, user: str | int | None) -> Files:
        """The same files with the rights of this user of the image. None is the sandbox's own."""
        return Files(self._source, JobOptions(user=user).user_in(self._source.plan))

    def _look(
        self,
        path: StrPath,
        options: dict[str, int],
        consume: Callable[[entries.Entry, entries.Reader], Answer],
        caps: Caps = DEFAULT_CAPS,
    ) -> Answer:
        def take(reader: entries.Reader) -> Answer:
            return consume(first_entry(reader, os.fsdecode(path)), reader)

        with self._source.for_reading() as lease:
            task = ("pack", tasks.path_inside(lease, path), options, False)
            return tasks.run_task(lease, task, take, caps, user=self._user)

    def _change(
        self, verb: str, path: StrPath, *arguments: object, data: bytes | None = None
    ) -> None:
        with self._source.acquire() as lease:
            task = (verb, tasks.path_inside(lease, path), *arguments)
            check = expect_success(os.fsdecode(path))
            feed = None if data is None else [data]
            tasks.run_task(lease, task, check, feed=feed, user=self._user)

    def read(self, path: StrPath, *, max_bytes: int | None = MAX_BYTES) -> bytes:
        def consume(entry: entries.Entry, reader: entries.Reader) -> bytes:
            if entry.kind != entries.FILE:
                code = errno.EISDIR if entry.kind == entries.DIRECTORY else errno.EINVAL
                raise file_error(code, os.fsdecode(path))
            return reader.content()

        return self._look(path, {"depth": 0}, consume, Caps(size=max_bytes))

    def write(self, path: StrPath, data: bytes | str, *, mode: int | None = None) -> None:
        """Write a file, making the directories above it. A failure leaves its old content."""
        content = input_bytes(data) or b""
        self._change("write", path, mode, len(content), data=content)

    def update(
        self, path: StrPath, change: Callable[[bytes], bytes], *, max_bytes: int | None = MAX_BYTES
    ) -> None:
        """Replace a file's content with what `change` makes of it.

        Updates in one sandbox take turns, whichever process makes them, so none undoes another.
        """
        with self._source.turn_to_update():
            self.write(path, change(self.read(path, max_bytes=max_bytes)))

    def list(
        self, path: StrPath = ".", *, max_files: int | None = MAX_FILES
    ) -> builtins.list[FileInfo]:
        def consume(entry: entries.Entry, reader: entries.Reader) -> builtins.list[FileInfo]:
            if entry.kind != entries.DIRECTORY:
                raise file_error(errno.ENOTDIR, os.fsdecode(path))
            return [
                FileInfo(
                    os.fsdecode(e.name), _TYPES.get(e.kind, "other"), e.size, e.mode, e.time / 1e9
                )
                for e in reader
                if e.kind != entries.FAILURE
            ]

        return self._look(path, {"depth": 1, "largest": -1}, consume, Caps(files=max_files))

    def exists(self, path: StrPath, *, follow_symlinks: bool = True) -> bool:
        options = {"depth": 0, "largest": -1, "follow": follow_symlinks}
        try:
            self._look(path, options, lambda entry, reader: None)
        except FileError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise
            return False
        return True

    def remove(self, path: StrPath, *, recursive: bool = False, missing_ok: bool = False) -> None:
        """Remove a file, a link or an empty directory; or with `recursive`, any directory."""
        try:
            self._change("remove", path, recursive)
        except FileNotFoundError:
            if not missing_ok:
                raise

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
        paths = path_text(source, "source"), path_text(destination, "path")
        with self._source.acquire() as lease:
            return copying.upload(lease, *paths, Caps(max_bytes, max_files), progress, self._user)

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
        paths = path_text(source, "path"), path_text(destination, "destination")
        with self._source.for_reading() as lease:
            return copying.download(lease, *paths, Caps(max_bytes, max_files), progress, self._user)
