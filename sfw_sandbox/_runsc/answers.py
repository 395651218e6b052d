"""The answer of a file task: its bounds, and its failures."""

import errno
import os
from collections.abc import Callable
from typing import NamedTuple

from .._config.errors import SandboxError, TooLargeError, printable
from .._config.units import format_size
from .._wire import entries

MAX_BYTES, MAX_FILES = 1 << 30, 100_000


class FileError(SandboxError, OSError):
    """A failure inside. Each is also the `OSError` that Python itself would raise."""

    def __str__(self) -> str:
        return f"{printable(self.filename)}: {self.strerror}; check the path and its rights"


class MissingFileError(FileError, FileNotFoundError):
    pass


class DeniedFileError(FileError, PermissionError):
    pass


class ExistingFileError(FileError, FileExistsError):
    pass


class DirectoryError(FileError, IsADirectoryError):
    pass


class NoDirectoryError(FileError, NotADirectoryError):
    pass


def file_error(code: int, path: str, below: bytes = b"") -> FileError:
    builtin = type(OSError(code, ""))
    kind = next((k for k in FileError.__subclasses__() if builtin in k.__bases__), FileError)
    return kind(code, os.strerror(code), os.path.join(path, os.fsdecode(below)) if below else path)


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


DEFAULT_CAPS = Caps()
