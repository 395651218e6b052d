"""A change set on disk: `changes.json`, and content under `blobs/` by SHA-256."""

import fcntl
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO

from .._config.errors import SandboxError
from .._fs import state
from .._sys import files, host
from .._sys.files import remove
from .._sys.forking import FileLock
from .._wire.sparse import write_sparsely
from . import changeset
from .changeset import ChangeSet

_CHUNK = 1 << 20
_LARGEST_HELD = 32 << 20
_SUPERSEDED = "superseded-"


class Blobs:
    def __init__(self, record_directory: str) -> None:
        self.directory = record_directory + "/blobs"
        # Those of the set that this one goes on from, which are linked and not stored again.
        self.earlier: Blobs | None = None

    def adopt(self, name: str) -> bool:
        if not self.earlier:
            return False
        try:
            os.link(
                f"{self.earlier.directory}/{name}",
                f"{self.directory}/{name}",
                follow_symlinks=False,
            )
        except OSError as error:
            return isinstance(error, FileExistsError)
        return True

    def add(self, chunks: Iterable[bytes | memoryview]) -> str:
        """Content that is here already succeeds even on a full disk."""
        state.make_directory(self.directory)
        held: list[bytes | memoryview] = []
        remaining, size = iter(chunks), 0
        while self.earlier and size < _LARGEST_HELD:
            if (chunk := next(remaining, None)) is None:
                if self.adopt(name := hashlib.sha256(b"".join(held)).hexdigest()):
                    return name
                break
            held.append(chunk)
            size += len(chunk)
        return self._write(itertools.chain(held, remaining))

    def _write(self, remaining: Iterator[bytes | memoryview]) -> str:
        digest, temporary = hashlib.sha256(), f"{self.directory}/.{host.new_id()}"

        def hashed() -> Iterator[bytes | memoryview]:
            for chunk in remaining:
                digest.update(chunk)
                yield chunk

        try:
            with open(temporary, "xb", 0) as file:
                write_sparsely(file.fileno(), hashed())
            os.rename(temporary, f"{self.directory}/{digest.hexdigest()}")
        except OSError:
            remove(temporary)
            for chunk in remaining:
                digest.update(chunk)
            if not os.path.exists(f"{self.directory}/{digest.hexdigest()}"):
                raise
        return digest.hexdigest()

    def chunks(self, name: str) -> Iterator[bytes]:
        """Damage is reported before the end, so no file is ever finished from a bad blob."""
        digest = hashlib.sha256()
        try:
            with open(f"{self.directory}/{name}", "rb", 0, opener=state.open_stored) as file:
                while chunk := file.read(_CHUNK):
                    digest.update(chunk)
                    yield chunk
        except FileNotFoundError:
            digest.update(b"missing")
        if digest.hexdigest() != name:
            raise SandboxError("the change set's content is damaged; discard it with `rm`")

    def disk_usage(self, name: str) -> int:
        return os.lstat(f"{self.directory}/{name}").st_blocks * 512

    def free_bytes(self) -> int:
        space = os.statvfs(os.path.dirname(self.directory))
        return space.f_bavail * space.f_frsize


class Storage:
    """A reader locks its listing. A later save then keeps that listing's blobs until it lets go."""

    def __init__(self, record_directory: str) -> None:
        self._directory = record_directory
        self._listing = record_directory + "/changes.json"
        self.blobs = Blobs(record_directory)
        # Blobs that a later save may need.
        self.retained: set[str] = set()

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

    def commit(self, found: ChangeSet | None) -> None:
        """Put a new listing, or none, in place of the last. A failure keeps the last."""
        with _locked_unless_borrowed(self._listing) as is_free:
            if not is_free:
                with suppress(OSError):  # Not every file system has hard links.
                    os.link(self._listing, f"{self._directory}/{_SUPERSEDED}{host.new_id()}")
            if found:
                files.write_atomically(self._listing, found.encode(), durable=True)
            else:
                remove(self._listing)
        self.sweep(found)

    def sweep(self, current: ChangeSet | None) -> None:
        """Remove every blob that neither the current set nor a borrowed one needs."""
        needed = self.retained | (current.blob_names() if current else set())
        for name in host.list_directory(self._directory):
            if name.startswith(_SUPERSEDED):
                path = f"{self._directory}/{name}"
                with _locked_unless_borrowed(path) as is_free:
                    if is_free:
                        remove(path)
                    else:
                        needed |= changeset.decode(state.read_stored(path)).blob_names()
        for name in host.list_directory(self.blobs.directory):
            if name not in needed:
                remove(f"{self.blobs.directory}/{name}")

    @contextmanager
    def room_for_a_listing(self) -> Iterator[None]:
        """Hold back part of a nearly full disk, so that blobs cannot take all of it."""
        spacer = self._directory + "/spacer"
        try:
            with open(spacer, "xb", 0) as file, suppress(OSError):
                os.posix_fallocate(file.fileno(), 0, min(self.blobs.free_bytes() // 4, 64 << 20))
            yield
        finally:
            remove(spacer)


@contextmanager
def _locked_unless_borrowed(listing: str) -> Iterator[bool]:
    try:
        lock = FileLock(listing, os.O_RDWR)
    except FileNotFoundError:
        yield True
        return
    with lock:
        yield lock.acquire(wait=False)
