"""A change set on disk: `changes.json`, and its content under `blobs/`."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO

from .._fs import state
from .._sys import files, host
from .._sys.files import remove
from .._sys.forking import FileLock
from .._wire.writing import write_all
from . import changeset
from .blobs import Blobs
from .changeset import ChangeSet

_SUPERSEDED = "superseded-"


class Storage:
    """A reader locks its listing. A later save then keeps that listing's blobs until it lets go."""

    def __init__(self, record_directory: str) -> None:
        self._directory = record_directory
        self._listing = record_directory + "/changes.json"
        self.blobs = Blobs(record_directory)
        # The sizes of the listing as it was last written whole, and of all that was added since.
        self._whole_bytes = self.appended_bytes = 0
        self._swept_bytes = 0

    def borrow(self) -> tuple[ChangeSet, FileIO]:
        """The set, and a file to close when done with it. Raises FileNotFoundError."""
        while True:
            file = open(self._listing, "rb", 0, opener=state.open_stored)  # noqa: SIM115
            try:
                fcntl.flock(file, fcntl.LOCK_SH)
                if os.fstat(file.fileno()).st_nlink:
                    return changeset.decode(file.readall()), file
            except BaseException:
                file.close()
                raise
            file.close()

    def load(self) -> ChangeSet | None:
        try:
            return changeset.decode(state.read_stored(self._listing))
        except FileNotFoundError:
            return None

    @property
    def is_written(self) -> bool:
        return bool(self._whole_bytes)

    @property
    def wants_rewriting(self) -> bool:
        """Whether it is time for `commit`. That takes no longer than the saves since the last."""
        is_long = self.appended_bytes > max(self._whole_bytes, 1 << 20)
        is_wasteful = self.blobs.added_bytes > max(self._swept_bytes, 64 << 20)
        return not self.is_written or is_long or is_wasteful

    def append(self, update: bytes) -> None:
        """Add a line to the listing. A reader takes no notice of half of one."""
        self.blobs.sync()
        whole_bytes, self._whole_bytes = self._whole_bytes, 0
        with open(self._listing, "ab", 0, opener=state.open_stored) as file:
            write_all(file.fileno(), update)
            os.fdatasync(file.fileno())
        self._whole_bytes = whole_bytes
        self.appended_bytes += len(update)

    def commit(self, found: ChangeSet | None) -> None:
        """Put a new listing, or none, in place of the last. A failure keeps the last."""
        self.blobs.sync()
        data = found.encode() if found else b""
        with _locked_unless_borrowed(self._listing) as is_free:
            if not is_free:
                with suppress(OSError):  # Not every file system has hard links.
                    os.link(self._listing, f"{self._directory}/{_SUPERSEDED}{host.new_id()}")
            if found:
                files.write_atomically(self._listing, data, durable=True)
                files.sync(self._directory)
            else:
                remove(self._listing)
        self._whole_bytes, self.appended_bytes = len(data), 0
        self._swept_bytes = sum(c.new.size for c in found.changes if c.new) if found else 0
        if not self._is_borrowed():
            self.blobs.sweep(found.blob_names() if found else set())
        self.blobs.added_bytes = 0

    def _is_borrowed(self) -> bool:
        """Whether a reader still holds an earlier listing, and so needs its blobs."""
        for name in host.list_directory(self._directory):
            if name.startswith(_SUPERSEDED):
                with _locked_unless_borrowed(f"{self._directory}/{name}") as is_free:
                    if not is_free:
                        return True
                    remove(f"{self._directory}/{name}")
        return False


@contextmanager
def _locked_unless_borrowed(listing: str) -> Iterator[bool]:
    try:
        lock = FileLock(listing, os.O_RDWR)
    except FileNotFoundError:
        yield True
        return
    with lock:
        yield lock.acquire(wait=False)
