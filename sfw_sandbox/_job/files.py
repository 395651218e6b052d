"""A job's private directory, the files that are placed before it, and those fetched after it."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from .._config.checks import as_list, input_bytes, path_text
from .._config.errors import SandboxError, TooLargeError, printable
from .._config.result import Fetched, Result
from .._config.types import Placed
from .._config.units import MIB
from .._runsc import cancellation
from .._runsc.answers import Caps, expect_success
from .._runsc.lease import COLLECT, Attachment, Ending, Lease
from .._runsc.plan import JobSpec
from .._wire import entries
from . import tasks

_MOST_PLACED = 100 * 1024 * 1024


def checked_files(files: Placed) -> dict[str, tuple[bytes, int]]:
    placed = {}
    for path, given in files.items():
        usual = 0o755 if isinstance(given, Fetched) and given.executable else 0o644
        content, mode = given if isinstance(given, tuple) else (given, usual)
        name = path.removeprefix("./").removeprefix("/") if isinstance(path, str) else ""
        if not entries.is_safe_name(name.encode(errors="replace")):
            raise SandboxError(f"invalid file name {path!r}: give a plain path without '..'")
        placed[path.removeprefix("./")] = (input_bytes(content) or b"", mode)
    if sum(len(content) for content, _ in placed.values()) > _MOST_PLACED:
        raise SandboxError("the files are over 100 MiB together; mount them with --ro instead")
    return placed


def fill_private_directory(
    lease: Lease, spec: JobSpec, directory: str, files: dict[str, tuple[bytes, int]]
) -> JobSpec:
    """The user's files go in by a task, which has a command's rights and not the worker's."""

    def remove() -> None:
        with suppress(SandboxError), cancellation.Scope(None):
            task = ("remove", os.fsencode(directory), True, True)
            tasks.run_task(lease, task, expect_success(directory), user=spec.user)

    if lease.is_shared:
        lease.exits.callback(remove)
    if not files:
        return spec
    placed = {os.path.join(directory, path): file for path, file in files.items()}
    place_files(lease, placed, spec.user, spec.directories or [directory])
    return spec.replace(directories=())


def place_files(
    lease: Lease, files: dict[str, tuple[bytes, int]], user: str, directories: Sequence[str] = ()
) -> None:
    """By absolute paths, each with its content and mode."""

    def feed() -> Iterator[bytes]:
        for made in directories:
            yield entries.Entry(entries.DIRECTORY, os.fsencode(made[1:]), 0o700).encode()
        for path, (content, mode) in files.items():
            name = path[1:].encode(errors="replace")
            yield entries.Entry(entries.FILE, name, mode, len(content), time.time_ns()).encode()
            yield content
        yield entries.Entry(entries.END).encode()

    tasks.run_task(lease, ("unpack", b"/", b""), expect_success("/"), feed=feed(), user=user)


_MOST_BYTES, _MOST_FILES = 100 * MIB, 10_000
_MOST_HINTS = 10


def checked_paths(paths: Any) -> list[str]:
    if len(paths := as_list(paths, "fetch")) > _MOST_FILES:
        raise SandboxError(f"fetch names over {_MOST_FILES} paths; name their directory")
    return list(dict.fromkeys(path_text(path, "path to fetch") for path in paths))


class Fetcher(Attachment):
    """What it cannot fetch is named in a hint, and leaves the verdict alone."""

    order = COLLECT

    def __init__(self, lease: Lease, paths: Sequence[str]) -> None:
        self._lease = lease
        self._paths = paths
        self._files: dict[str, Fetched] = {}
        self._missed: list[str] = []

    def finish(self, result: Result, ending: Ending) -> Result:
        inside = [os.fsencode(os.path.join(ending.spec.workdir, path)) for path in self._paths]
        caps = Caps(_MOST_BYTES, _MOST_FILES)
        try:
            if not self._lease.handle.is_alive():
                raise SandboxError("the sandbox has ended")
            task = ("fetch", inside, _MOST_BYTES)
            tasks.run_task(self._lease, task, self._read, caps, user=ending.spec.user)
        except TooLargeError:
            self._missed.insert(0, f"the rest, which is over 100 MiB or {_MOST_FILES} files")
        except SandboxError as error:
            self._missed.insert(0, f"the rest: {error}")
        hints = [printable(f"not fetched: {what}") for what in self._missed[:_MOST_HINTS]]
        return result.replace(files=self._files, hints=[*result.hints, *hints])

    def _read(self, reader: entries.Reader) -> None:
        for top in self._paths:
            for entry in reader:
                path = os.path.join(top, os.fsdecode(entry.name)) if entry.name else top
                if entry.kind == entries.FILE:
                    self._files[path] = Fetched(reader.content())
                    self._files[path].executable = bool(entry.mode & 0o100)
                elif entry.kind == entries.FAILURE:
                    self._missed.append(f"{path}: {os.strerror(entry.mode)}")
                elif entry.kind != entries.DIRECTORY:
                    self._missed.append(f"{path}, which is no regular file of up to 100 MiB")
