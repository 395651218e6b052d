"""`fetch`: bringing files back after a job."""

import os
from collections.abc import Sequence
from typing import Any

from .._model.checks import as_list, path_text
from .._model.errors import SandboxError, TooLargeError, printable
from .._model.result import Fetched, Result
from .._model.units import MIB
from .._wire import entries
from . import tasks
from .container import COLLECT, Attachment, Container, Ending
from .fileerrors import Caps

_MOST_BYTES, _MOST_FILES = 100 * MIB, 10_000
_MOST_HINTS = 10


def checked_paths(paths: Any) -> list[str]:
    if len(paths := as_list(paths, "fetch")) > _MOST_FILES:
        raise SandboxError(f"fetch names over {_MOST_FILES} paths; name their directory")
    return list(dict.fromkeys(path_text(path, "path to fetch") for path in paths))


class Fetcher(Attachment):
    """What it cannot fetch is named in a hint, and leaves the verdict alone."""

    order = COLLECT

    def __init__(self, container: Container, paths: Sequence[str]) -> None:
        self._container = container
        self._paths = paths
        self._files: dict[str, Fetched] = {}
        self._missed: list[str] = []

    def finish(self, result: Result, ending: Ending) -> Result:
        inside = [os.fsencode(os.path.join(ending.spec.workdir, path)) for path in self._paths]
        caps = Caps(_MOST_BYTES, _MOST_FILES)
        try:
            if not self._container.handle.is_alive():
                raise SandboxError("the sandbox has ended")
            tasks.run_task(self._container, ("fetch", inside, _MOST_BYTES), self._read, caps)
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
