"""The stores and settings that a project's package manager needs, by the rows of ecosystems.py."""

from __future__ import annotations

import os

from .._config.caller import Caller
from .._sys import host, paths
from . import ecosystems

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from .ecosystems import Companion


class Companions:
    """`projects` are the directories whose markers count. `mount` takes a path and a reason.

    written: the resolved paths of the stores that tools must be able to write in.
    """

    def __init__(
        self,
        caller: Caller,
        projects: Sequence[str],
        kept_home: str | None,
        mount: Callable[[str, str], str | None],
    ) -> None:
        self._caller = caller
        self._projects = list(dict.fromkeys(projects))
        self._kept_home = kept_home
        self._mount = mount
        self._poetry_environments: list[str] = []
        self.variables: dict[str, str] = {}
        self.written: list[str] = []

    def expose(self, search_path: Sequence[str], *, offline: bool, may_go_online: bool) -> None:
        for row in ecosystems.COMPANIONS:
            if row.markers:
                is_used = self._has_marker(*row.markers)
            else:
                is_used = any(os.access(f"{place}/{row.program}", os.X_OK) for place in search_path)
            if is_used and (offline or not row.is_cache):
                self._expose(row, is_written=row.is_written or (row.is_cache and may_go_online))
        if self._has_marker("pyproject.toml"):
            self._expose_poetry()

    def _has_marker(self, *names: str) -> bool:
        return any(os.access(f"{top}/{name}", os.F_OK) for top in self._projects for name in names)

    def _directory(self, row: Companion) -> str:
        environ, start = self._caller.environ, ecosystems.MOVED_BY.get(row.parent_variable, "")
        moved = environ.get(row.parent_variable, "").split(":")[0]
        usual = moved + row.default[len(start) :] if moved else f"{self._caller.home}/{row.default}"
        return environ.get(row.variable) or usual

    def _expose(self, row: Companion, *, is_written: bool) -> None:
        directory = self._directory(row)
        found = [
            real
            for part in (row.parts if os.path.isabs(directory) else ())
            if not ((row.is_cache or is_written) and self._is_in_kept_home(row, part))
            for path in host.matches(directory, part)
            if (real := self._mount(path, row.program))
        ]
        self.written += found * is_written
        # Outside the home nothing beside it can be written, so the tool is better off without.
        if found and (not row.is_written or paths.within(directory, self._caller.home)):
            self.variables |= ({row.variable: directory} if row.variable else {}) | row.variables

    def _is_in_kept_home(self, row: Companion, part: str) -> bool:
        return bool(
            self._kept_home and host.list_directory(f"{self._kept_home}/{row.default}/{part}")
        )

    def _expose_poetry(self) -> None:
        """Poetry names a project's environments by a hash of its path. No other is mounted."""
        cache = self._directory(ecosystems.POETRY)
        top = self._caller.environ.get("POETRY_VIRTUALENVS_PATH") or cache + "/virtualenvs"
        if not (os.path.isabs(top) and (names := host.list_directory(top))):
            return
        import base64
        import hashlib

        for project in self._projects:
            mark = base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(project)).digest())[:8]
            self._poetry_environments += [
                f"{top}/{n}" for n in names if f"-{mark.decode()}-py" in n
            ]
        if self._poetry_environments:
            self.variables["POETRY_VIRTUALENVS_PATH"] = top
            if "envs.toml" in names:  # It says which of them `poetry env use` chose.
                self._mount(top + "/envs.toml", "poetry")

    def environments(self) -> list[str]:
        """The virtual environments of the projects, wherever they are."""
        inside = [f"{top}/{name}" for top in self._projects for name in ecosystems.PROJECT_VENVS]
        found = [*inside, *self._poetry_environments]
        return [path for path in found if os.path.exists(path + "/pyvenv.cfg")]

    def for_writable_project(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for marker, variables in ecosystems.INTO_PROJECT.items():
            found |= variables if self._has_marker(marker) else {}
        if self._poetry_environments:
            found.pop("POETRY_VIRTUALENVS_IN_PROJECT")
        return found

    def pnpm_store(self) -> str | None:
        """pnpm notes its store in the project, and refuses to go on with another.

        Left to itself it would choose another here, since the home is on another file system.
        """
        directory = self._directory(ecosystems.PNPM)
        is_in_home = paths.within(directory, self._caller.home)
        return directory + "/store" if is_in_home and self._has_marker("package.json") else None
