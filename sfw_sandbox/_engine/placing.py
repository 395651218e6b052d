"""A job's private directory, and the files that are put in place before it starts."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from .._model.checks import input_bytes
from .._model.errors import SandboxError
from .._model.result import Fetched
from .._model.types import Placed
from .._plan.plan import JobSpec
from .._wire import entries
from . import cancellation, tasks
from .container import Container
from .fileerrors import expect_success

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
    container: Container, spec: JobSpec, directory: str, files: dict[str, tuple[bytes, int]]
) -> JobSpec:
    """The user's files go in by a task, which has a command's rights and not the worker's."""

    def remove() -> None:
        with suppress(SandboxError), cancellation.Scope(None):
            task = ("remove", os.fsencode(directory), True, True)
            tasks.run_task(container, task, expect_success(directory))

    def feed() -> Iterator[bytes]:
        for made in spec.directories or [directory]:
            yield entries.Entry(entries.DIRECTORY, os.fsencode(made[1:]), 0o700).encode()
        for path, (content, mode) in files.items():
            name = os.path.join(directory, path)[1:].encode(errors="replace")
            yield entries.Entry(entries.FILE, name, mode, len(content), time.time_ns()).encode()
            yield content
        yield entries.Entry(entries.END).encode()

    if container.is_shared:
        container.exits.callback(remove)
    if not files:
        return spec
    tasks.run_task(container, ("unpack", b"/", b""), expect_success("/"), feed=feed())
    return spec.replace(directories=())
