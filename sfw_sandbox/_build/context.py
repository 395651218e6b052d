"""The build's context: a directory of the host that is not trusted, and may change as we read it.

Each path is opened from the context's own descriptor, one name at a time and through no symlink.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from .._config.errors import SandboxError, printable
from .._fs.hostpath import open_directory
from .._fs.masks import EMPTY
from .._image.compression import CHUNK
from .._sys import paths
from .dockerfile import LARGEST_FILE, quoted
from .hidden import Hidden
from .ignoring import IgnoreRules, Standing
from .sources import Entry, checked_length, resolved


class _GoneError(SandboxError):
    """Nothing is at the path, or not what was there."""


class Folder:
    """All that is there, with nothing ignored or hidden."""

    def __init__(self, top: str) -> None:
        self.top = top
        self._top_fd = open_directory(top)
        self._last = "", os.dup(self._top_fd)

    def close(self) -> None:
        os.close(self._last[1])
        os.close(self._top_fd)

    def on_host(self, path: str) -> str:
        return paths.rebase(path, "/", self.top)

    def _directory(self, path: str) -> int:
        """It stays open until another is asked for."""
        if not paths.within(path, self._last[0] or "/"):
            os.dup2(self._top_fd, self._last[1], inheritable=False)
            self._last = "", self._last[1]
        for name in filter(None, path[len(self._last[0]) :].split("/")):
            above, fd = self._last
            flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
            self._last = f"{above}/{name}", os.open(name, flags, dir_fd=fd)
            os.close(fd)
        return self._last[1]

    @contextmanager
    def _at(self, path: str) -> Iterator[tuple[int, str]]:
        parent, name = os.path.split(path)
        try:
            yield self._directory(parent), name or "."
        except (FileNotFoundError, NotADirectoryError):
            raise _GoneError(f"{quoted(path[1:])} went while it was copied; build again") from None
        except OSError as error:
            raise SandboxError(
                f"cannot read {printable(self.on_host(path))}: {error.strerror}; check its "
                "rights, or list it in .dockerignore"
            ) from None

    def entry(self, path: str) -> Entry | None:
        try:
            with self._at(path) as (parent, name):
                status = os.lstat(name, dir_fd=parent)
                mode = status.st_mode
                target = os.readlink(name, dir_fd=parent) if stat.S_ISLNK(mode) else ""
        except _GoneError:
            return None
        size, mtime = status.st_size * stat.S_ISREG(mode), max(0, int(status.st_mtime))
        return Entry(mode, 0, 0, size, mtime, target, (status.st_dev, status.st_ino))

    def names(self, directory: str) -> list[str]:
        with self._at(directory) as (parent, name):
            fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            try:
                return sorted(os.listdir(fd))
            finally:
                os.close(fd)

    @contextmanager
    def pinned(self, path: str) -> Iterator[str]:
        """A name that stays with this regular file. A pipe or device in its place is not opened."""
        with self._at(path) as (parent, name):
            fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
            try:
                if not stat.S_ISREG(os.fstat(fd).st_mode):
                    raise SandboxError(
                        f"{printable(self.on_host(path))} is not a regular file; check the path"
                    )
                yield f"/proc/self/fd/{fd}"
            finally:
                os.close(fd)


class Context:
    """The folder as COPY sees it. `kept_out` and `left_out` note the secrets and the sockets."""

    def __init__(self, folder: Folder, hidden: Hidden) -> None:
        self._folder, self._hidden = folder, hidden
        self.kept_out: dict[str, None] = {}
        self.left_out: dict[str, None] = {}
        self._redacted: dict[str, bytes] = {}
        self.ignore(IgnoreRules())

    def ignore(self, rules: IgnoreRules) -> None:
        self._rules = rules
        # None for a directory with nothing to see in it.
        self._directories: dict[str, Standing | None] = {"/": rules.top}
        self._holds_exception: dict[str, bool] = {}

    def read(self, path: str) -> bytes | None:
        """A Dockerfile or an ignore file, to just past the largest size."""
        real = resolved(self._folder.entry, path)
        if not self._folder.entry(real):
            return None
        if real != path and (not self._inside(os.path.dirname(real)) or self._is_hidden(real)):
            raise SandboxError(f"{quoted(path[1:])} is a symlink to what is hidden; replace it")
        with self._folder.pinned(real) as pinned, open(pinned, "rb") as file:
            return file.read(LARGEST_FILE + 1)

    def look_ahead(self) -> str | None:
        top = self._folder.top
        return self._hidden.look_ahead(lambda real: not self._inside(paths.rebase(real, top, "/")))

    def idle_patterns(self) -> list[str]:
        return self._hidden.idle_patterns()

    def _is_hidden(self, path: str, *, is_directory: bool = False) -> bool:
        return bool(self._hidden.mask_for(self._folder.on_host(path), is_directory=is_directory))

    def _inside(self, directory: str) -> Standing | None:
        unknown = []
        while directory not in self._directories:
            unknown.append(checked_length(directory))
            directory = os.path.dirname(directory)
        standing = self._directories[directory]
        for path in reversed(unknown):
            standing = standing and self._rules.below(standing, os.path.basename(path))
            if standing and (
                self._rules.ignores_all_below(standing) or self._is_hidden(path, is_directory=True)
            ):
                standing = None
            self._directories[path] = standing
        return standing

    def _standing(self, path: str) -> Standing | None:
        parent, name = os.path.split(path)
        above = self._inside(parent)
        return self._rules.below(above, name) if above and name else above

    def _has_exception(self, top: str) -> bool:
        """Whether anything in this ignored directory is not ignored."""
        pending, seen = [top], []
        while pending and top not in self._holds_exception:
            seen.append(directory := pending.pop())
            for path in (f"{directory}/{name}" for name in self.names(directory)):
                standing = self._standing(path)
                if standing and not self._rules.ignores(standing):
                    self._holds_exception |= dict.fromkeys(paths.ancestors(path), True)
                    return True
                if (entry := self._folder.entry(path)) and entry.is_directory:
                    pending.append(path)
        self._holds_exception |= dict.fromkeys(seen, False)
        return self._holds_exception[top]

    def entry(self, path: str) -> Entry | None:
        standing = self._standing(path)
        if not standing or self._rules.ignores_all_below(standing):
            return None
        if not (entry := self._folder.entry(path)):
            return None
        if self._rules.ignores(standing) and not (entry.is_directory and self._has_exception(path)):
            return None
        if entry.target or stat.S_ISFIFO(entry.mode):
            return entry
        if not (entry.is_directory or stat.S_ISREG(entry.mode)):
            self.left_out[path[1:]] = None
            return None
        mask = self._hidden.mask_for(self._folder.on_host(path), is_directory=entry.is_directory)
        if not mask:
            return entry
        self.kept_out[path[1:]] = None
        self._redacted[path] = b""
        if mask.form != EMPTY:
            with self._folder.pinned(path) as pinned:
                same = mask.replace(hides=pinned, known_as=mask.known_as or mask.hides)
                self._redacted[path] = same.content()
        return entry._replace(size=len(self._redacted[path]), identity=None)

    def names(self, directory: str) -> list[str]:
        return self._folder.names(directory) if self._inside(directory) else []

    def content(self, path: str, entry: Entry) -> Iterator[bytes]:
        if path in self._redacted:
            yield self._redacted[path]
            return
        with self._folder.pinned(path) as pinned:
            fd = os.open(pinned, os.O_RDONLY)
        with open(fd, "rb", buffering=0) as file:
            left = entry.size
            while left and (chunk := file.read(min(left, CHUNK))):
                left -= len(chunk)
                yield chunk

    def why_missing(self, path: str) -> str:
        real = resolved(self._folder.entry, path)
        if not self._folder.entry(real):
            return (
                "is not in the context; check the path, which starts there, and which neither "
                ".. nor a symlink can lead out of"
            )
        if real[1:] in self.left_out:
            return "is a socket or a device; copy something else"
        if any(self._is_hidden(above, is_directory=True) for above in paths.ancestors(real)):
            return "is in a hidden directory; if the image may have it, put a copy elsewhere"
        return "is ignored; take it out of the .dockerignore"
