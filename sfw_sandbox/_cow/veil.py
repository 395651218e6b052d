"""What jobs may see of a host's file that is on its way into the workspace."""

import os

from .._fs import search
from .._fs.hiding import Judge
from .._fs.masks import Mask
from .._runsc.handle import Handle
from .._runsc.plan import Workspace
from .._sys import host, paths


def _identity(status: os.stat_result) -> object:
    return status.st_ino, status.st_size, status.st_mtime_ns


class Veil:
    """The masks in force may lag behind the host, so each suspect is judged here as well."""

    def __init__(self, handle: Handle, workspace: Workspace) -> None:
        self._handle = handle
        self._workspace = workspace
        self._rules = handle.boot.guards.hiding
        pointer = workspace.directory + "/.git" if workspace.git_directory else None
        named = [
            m.destination for m in handle.boot.mounts if m.is_fixed and m.destination != pointer
        ]
        self._mounts = set(filter(None, map(workspace.name_of, named))) - {
            ".git" if pointer else ""
        }
        self._hidden_directories: set[str] = set()
        self._hidden_files: dict[str, object] = {}
        self.masks: dict[str, Mask] = {}
        self.refresh()

    def refresh(self) -> set[str]:
        """Returns the paths whose masks have come, gone or changed."""
        self._judge, before = Judge(self._rules), self.masks
        named = ((self._workspace.name_of(real), m) for real, m in self._handle.all_masks().items())
        self.masks = {path: mask for path, mask in named if path}
        self._hidden_directories |= {path for path, mask in self.masks.items() if mask.is_directory}
        for path in self.masks:
            if status := host.status(self._workspace.path_of(path)):
                self._hidden_files[path] = _identity(status)
        return {path for path in {*before, *self.masks} if before.get(path) != self.masks.get(path)}

    def was_hidden(self, status: os.stat_result) -> bool:
        """Under whatever name."""
        return _identity(status) in self._hidden_files.values()

    def is_closed(self, path: str) -> bool:
        """Whether it lies in a mount of its own, or below a hidden directory."""
        if not (self._mounts or self._hidden_directories):
            return False
        while path and path not in self._mounts:
            path = path.rpartition("/")[0]
            if path in self._hidden_directories:
                return True
        return bool(path)

    def is_suspect(self, path: str, *, is_directory: bool) -> bool:
        real, rules = self._workspace.path_of(path), self._rules
        if path in self.masks or real in rules.stores or paths.within_any(real, rules.hidden.paths):
            return True
        if rules.hidden.selects(real, is_directory=is_directory):
            return True
        parent, name = os.path.split(real)
        if is_directory or not self._judge.suspects(parent, [name], []):
            return False
        above = [
            directory for directory in paths.ancestors(real) if self._workspace.name_of(directory)
        ]
        return not any(search.is_skipped(*os.path.split(directory)) for directory in above)

    def mask_for(self, path: str, *, is_directory: bool) -> Mask | None:
        if not self.is_suspect(path, is_directory=is_directory):
            return None
        real = self._workspace.path_of(path)
        mask = self.masks.get(path) or self._judge.mask_for(real)
        if not mask and paths.within_any(real, self._rules.hidden.paths):
            mask = Mask.of(real, "--hide")
        if mask and is_directory:
            self._hidden_directories.add(path)
        elif not is_directory:
            self._hidden_directories.discard(path)
        return mask
