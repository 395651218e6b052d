"""Writing `--report`."""

from __future__ import annotations

import os

from .._policy import files
from .._policy.errors import SandboxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._policy.result import Result


class ReportFile:
    """Opened before the run: a bad path costs no result, and the command cannot redirect it."""

    def __init__(self, path: str) -> None:
        self._path = path
        folder, self._name = os.path.split(path)
        # Such as /dev/stderr or /dev/fd/3, which are written in place.
        self._is_stream = path.startswith(("/dev/", "/proc/")) and not path.startswith("/dev/shm/")
        try:
            if self._is_stream:
                self._fd = os.open(path, os.O_WRONLY | os.O_APPEND)
                return
            if os.path.isdir(path) or not self._name:
                raise IsADirectoryError(0, "not a file name")
            self._fd = os.open(folder or ".", os.O_PATH | os.O_DIRECTORY)
            if not os.access(folder or ".", os.W_OK | os.X_OK):
                raise PermissionError(0, "its folder is not writable")
        except OSError as error:
            raise self._failure(error) from None

    def write(self, result: Result) -> None:
        import json

        data = json.dumps(result.to_dict(), indent=2).encode() + b"\n"
        try:
            if self._is_stream:
                files.write_all(self._fd, data)
            else:
                files.write_atomically(f"/proc/self/fd/{self._fd}/{self._name}", data, 0o666)
        except OSError as error:
            raise self._failure(error) from None

    def _failure(self, error: OSError) -> SandboxError:
        return SandboxError(
            f"cannot write --report {self._path}: {error.strerror}; name another file"
        )
