"""Writing `--report`."""

from __future__ import annotations

import os

from .._policy import files
from .._policy.errors import SandboxError
from .._wire.writing import write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._policy.result import Result


class ReportFile:
    """Opened before the run: a bad path costs no result, and the command cannot redirect it."""

    def __init__(self, path: str, fd: int | None = None) -> None:
        """`fd` is that of the same report, as opened by another process."""
        self.path = path
        # Such as /dev/stderr or /dev/fd/3, which are written in place.
        self.is_stream = path.startswith(("/dev/", "/proc/")) and not path.startswith("/dev/shm/")
        try:
            self.fd = self._open() if fd is None else fd
        except OSError as error:
            raise self._failure(error) from None

    def _open(self) -> int:
        if self.is_stream:
            return os.open(self.path, os.O_WRONLY | os.O_APPEND)
        folder, name = os.path.split(self.path)
        if os.path.isdir(self.path) or not name:
            raise IsADirectoryError(0, "not a file name")
        if os.path.isdir(folder or ".") and not os.access(folder or ".", os.W_OK | os.X_OK):
            raise PermissionError(0, "its folder is not writable")
        return os.open(folder or ".", os.O_PATH | os.O_DIRECTORY)

    def write(self, result: Result) -> None:
        import json

        data = json.dumps(result.to_dict(), indent=2).encode() + b"\n"
        try:
            if self.is_stream:
                write_all(self.fd, data)
            else:
                files.write_atomically(
                    f"/proc/self/fd/{self.fd}/{os.path.basename(self.path)}", data, 0o666
                )
        except OSError as error:
            raise self._failure(error) from None

    def _failure(self, error: OSError) -> SandboxError:
        return SandboxError(
            f"cannot write --report {self.path}: {error.strerror}; name another file"
        )
