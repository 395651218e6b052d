"""What a waiting interpreter has imported, and whether it would import the same now."""

import os
from collections.abc import Collection, Iterable, Mapping

from .._fs.view import View
from .._sys import host
from .._sys.host import identity

_SECOND, _TICK = 10**9, 2 * 10**7


class Imports:
    """Paths are given as they are inside, and judged on the host, since gVisor may cache them.

    `searched` has each directory in which modules were looked for, with their names. `origins` has
    the directory that each top-level module came from. `variables` are those that were read, with
    "*" for all.
    """

    def __init__(
        self,
        view: View,
        began_ns: int,
        files: Iterable[str],
        searched: Mapping[str, Iterable[str]],
        origins: Mapping[str, str],
        variables: Iterable[str],
    ) -> None:
        self._view = view
        self._began_ns = began_ns
        self._origins = dict(origins)
        self._variables = frozenset(variables)
        self._files = [path for path in map(self._on_host, files) if path]
        self._searched = [
            (path, frozenset(names))
            for directory, names in searched.items()
            if (path := self._on_host(directory))
        ]
        self._stamps = self._stamps_now()
        self._is_unsure = any(not s or _latest(s[-1]) > began_ns for s in self._stamps.values())

    def _on_host(self, inside: str) -> str | None:
        inside = os.path.normpath(inside)
        return self._view.host_path(inside) or self._view.host_path(self._view.resolve(inside))

    def _stamps_now(self) -> dict[str, tuple[int, ...]]:
        paths = set(self._files)
        for directory, names in self._searched:
            paths.update(_modules_in(directory, names))
        return {path: identity(path, by_content=True) for path in paths}

    def are_current(self, asked_ns: int) -> bool:
        """Whether they will do for a job that was asked for at that time.

        A file that changed during the imports may have been read before it did. That suits only a
        job that was already waiting when they began.
        """
        if self._is_unsure and asked_ns > self._began_ns:
            return False
        return self._stamps_now() == self._stamps

    def have_read(self, variables: Collection[str]) -> bool:
        return bool(variables) and not self._variables.isdisjoint(["*", *variables])

    def clash_with(self, names: Iterable[str]) -> bool:
        return not self._origins.keys().isdisjoint(names)

    def are_shadowed_in(self, directory: str) -> bool:
        """Whether an import that looked there first would find another module."""
        path = self._on_host(directory)
        others = {name for name, origin in self._origins.items() if origin != directory}
        return bool(path and _modules_in(path, others))


def _latest(file_time: int) -> int:
    """A file's time lags by a tick of the clock, or on some file systems by up to two seconds."""
    return file_time + (_TICK if file_time % _SECOND else 2 * _SECOND)


def _modules_in(directory: str, names: Collection[str]) -> list[str]:
    """The files there that an import of one of these names could load."""
    found = []
    for entry in host.list_directory(directory):
        name, dot, _ = entry.partition(".")
        if name in names and (not dot or entry.endswith((".py", ".pyc", ".so"))):
            path = f"{directory}/{entry}" + ("" if dot else "/__init__.py")
            if os.path.exists(path):
                found.append(path)
    return found
