"""The files of an OCI layout or of `docker save`, in a directory or in an archive.

A link among them leads only to another of them, as if they were the whole file system.
"""

import io
import os
import stat
from collections.abc import Iterator
from typing import Any, Protocol

from .._config.types import Progress
from .._fs.hostpath import open_resolved
from .._sys import paths
from . import bounds, compression, documents, tarstream
from .bounds import damaged, quoted
from .layers import Sink
from .store import Transaction


class Files(Protocol):
    def read(self, name: str) -> bytes | None:
        """A document, or None if there is no such file."""

    def take(self, name: str) -> Sink:
        """A file, hashed, in the transaction's directory."""


def lacking(name: str) -> Exception:
    return damaged(f"the image's file {quoted(name)} is missing, or is not a regular file")


def _read_document(file: io.BufferedReader, name: str) -> bytes:
    data = file.read(bounds.LARGEST_DOCUMENT + 1)
    documents.check_size(len(data), f"the image's file {quoted(name)}")
    return data


class Directory:
    def __init__(self, real: str, work: Transaction, progress: Progress) -> None:
        self._real = real
        self._work = work
        self._room = bounds.Room(work.directory)
        self._progress = progress

    def _open(self, name: str) -> io.BufferedReader | None:
        if len(name) > bounds.LONGEST_PATH:
            return None
        inside = paths.trace(name, lambda path: paths.read_link(self._real + path))[0]
        try:
            # Not opened unless it is a file: a device or a pipe may act on that.
            place = open_resolved(self._real + inside, os.O_PATH)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        try:
            if not stat.S_ISREG(os.fstat(place).st_mode):
                return None
            return open(f"/proc/self/fd/{place}", "rb")
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._real + quoted(inside)) from None
        finally:
            os.close(place)

    def read(self, name: str) -> bytes | None:
        if not (file := self._open(name)):
            return None
        with file:
            return _read_document(file, name)

    def take(self, name: str) -> Sink:
        if not (file := self._open(name)):
            raise lacking(name)
        with file, self._work.new_file() as copy:
            size = os.fstat(file.fileno()).st_size
            self._room.take(size)
            for chunk in compression.chunks_of(file):
                copy.write(chunk)
                self._progress("Reading a layer", copy.size, size)
        return copy


class Archive:
    """It is read once, from start to end, so it may be a pipe. Its files get names of ours."""

    def __init__(self, file: io.BufferedReader, work: Transaction, progress: Progress) -> None:
        self._files: dict[str, Sink] = {}
        self._links: dict[str, str] = {}
        tar = tarstream.TarStream(_plain_chunks(file, progress), "the archive")
        room = bounds.Room(work.directory)
        for count, member in enumerate(tar, 1):
            if count > bounds.MOST_ARCHIVE_MEMBERS:
                raise bounds.too_large("the archive's number of files", bounds.MOST_ARCHIVE_MEMBERS)
            if max(len(member.name), len(member.link)) > bounds.LONGEST_PATH:
                raise bounds.too_large("a name in the archive", f"{bounds.LONGEST_PATH} bytes")
            name = os.path.normpath("/" + os.fsdecode(member.name).lstrip("/"))
            if member.kind == tarstream.SYMLINK:
                self._links[name] = os.fsdecode(member.link)
            elif member.kind == tarstream.HARD_LINK:
                self._links[name] = "/" + os.fsdecode(member.link)
            elif member.kind == tarstream.FILE:
                room.take(member.size)
                with work.new_file() as self._files[name]:
                    self._files[name].writelines(tar.content(member))

    def _find(self, name: str) -> Sink | None:
        is_short = len(name) <= bounds.LONGEST_PATH
        return self._files.get(paths.trace(name, self._links.get)[0]) if is_short else None

    def read(self, name: str) -> bytes | None:
        if not (found := self._find(name)):
            return None
        with open(found.path, "rb") as file:
            return _read_document(file, name)

    def take(self, name: str) -> Sink:
        if not (found := self._find(name)):
            raise lacking(name)
        return found


class _Counted(io.RawIOBase):
    """Gives the start of a stream a second time, which a pipe cannot, and tells the progress."""

    def __init__(self, start: bytes, file: io.BufferedReader, progress: Progress) -> None:
        self._parts = (io.BytesIO(start), file)
        self._progress = progress
        self._done, self._total = 0, os.fstat(file.fileno()).st_size or None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._parts[0].readinto(buffer) or self._parts[1].readinto(buffer)
        self._done += count
        self._progress("Reading the archive", self._done, self._total)
        return count


def _plain_chunks(file: io.BufferedReader, progress: Progress) -> Iterator[bytes]:
    start = file.read(16)
    whole = io.BufferedReader(_Counted(start, file, progress), compression.CHUNK)
    return compression.decompressed(whole, compression.kind_of(start), "the archive")
