"""The mounts that a sandbox sees in place of hidden files and directories."""

from __future__ import annotations

import os
import stat

from .._sys import files, host
from .._wire.writing import write_all
from .gitindex import Index
from .mounts import GUARD, MountSpec
from .search import without_credentials

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

# What a mask shows: nothing, or the file without its credentials.
EMPTY, REDACTED = "empty", "redacted"
# Or one of git's own files, which then tells git of the hidden ones. See hiddengit.py.
INDEX, EXCLUDE = "index", "exclude"
LARGEST_SETTINGS = 1 << 20
GLOB_ESCAPES = {ord(char): "\\" + char for char in "\\*?["} | dict.fromkeys(range(33), "[^!-~]")


class Mask(MountSpec):
    """It covers the host's path `hides`.

    is_found: whether the search for secrets found it, so that `--show` would lift it.
    known_as: the path that makes it a secret, if that is a symlink to it or where it was before.
    names: the hidden names that git tracks from here on, or that this file of git's must tell of.
    """

    hides: str
    is_directory: bool = True
    form: str = EMPTY
    is_found: bool = False
    known_as: str = ""
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, real: str, reason: str) -> Mask:
        return cls(real, reason, GUARD, real, os.path.isdir(real))

    @property
    def mode(self) -> str:
        return "hidden" if self.form == EMPTY else "filtered"

    @property
    def keeps_out(self) -> bool:
        """Whether it covers a secret, and not one of git's files."""
        return self.form in (EMPTY, REDACTED)

    def make(self, own_path: str) -> None:
        if not self.is_directory:
            files.write_new(own_path, b"")
            self.refresh(own_path)
            return
        os.mkdir(own_path, 0o755)
        for name in self.names:
            _make_stand_in(f"{own_path}/{name}", f"{self.hides}/{name}")

    def refresh(self, own_path: str) -> None:
        """Bring a file up to date in place, since mounts of it would stay with the old inode."""
        os.chmod(own_path, 0o600)
        fd = os.open(own_path, os.O_WRONLY)
        try:
            write_all(fd, content := self.content())
            os.ftruncate(fd, len(content))
            # Git looks at the mode, and make at the time. An empty program would seem to succeed.
            status = os.stat(self.hides)
            os.fchmod(fd, status.st_mode & (0o777 if self.names else 0o666) | 0o400)
            os.utime(fd, ns=(status.st_atime_ns, status.st_mtime_ns))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return
        finally:
            os.close(fd)

    def content(self) -> bytes:
        if self.form == EMPTY:
            return b""
        if self.form == INDEX:
            return Index.read(os.path.dirname(self.hides)).with_marks(self.names)
        content = host.read_bytes(self.hides, LARGEST_SETTINGS + 1)
        if self.form == EXCLUDE:
            return content + os.fsencode(patterns(self.names))
        name = self.known_as or self.hides
        return without_credentials(name, content) if len(content) <= LARGEST_SETTINGS else b""


def patterns(names: Iterable[str], ending: str = "") -> str:
    """Lines to add to an ignore or attributes file, which match just these names."""
    return "".join(f"\n/{name.translate(GLOB_ESCAPES)}{ending}" for name in names) + "\n"


def _make_stand_in(path: str, original: str) -> None:
    """Of the same type and mode as a tracked file. The names in an index are not trusted."""
    parent = os.path.dirname(path)
    if os.path.normpath(path) != path or os.path.realpath(parent) != parent:
        return
    try:
        mode = os.lstat(original).st_mode
        os.makedirs(parent, 0o755, exist_ok=True)
        if stat.S_ISLNK(mode):
            os.symlink(os.readlink(original), path)
        elif stat.S_ISDIR(mode):
            os.mkdir(path, 0o755)
        else:
            files.write_new(path, b"", mode & 0o777 | 0o400)
    except (FileNotFoundError, FileExistsError, NotADirectoryError):
        return  # Git on the host misses it too.


def forget_sizes(directory: str, names: Iterable[str]) -> None:
    """Rewrite an index that the command can write, under git's own lock, as `git status` may.

    Git takes a file of another size as changed, and would not even ask the filter.
    """
    lock, index = directory + "/index.lock", directory + "/index"
    try:
        status = os.lstat(index)
        fd = os.open(lock, os.O_WRONLY | os.O_CREAT | os.O_EXCL, status.st_mode & 0o666)
    except OSError:
        return
    try:
        write_all(fd, content := Index.read(directory).without_sizes(names))
        # By this time git tells which files may have changed just after it looked.
        os.utime(fd, ns=(status.st_atime_ns, status.st_mtime_ns))
        if len(content) != status.st_size or not stat.S_ISREG(status.st_mode):
            raise OSError
        os.rename(lock, index)
    except OSError:
        os.unlink(lock)
    finally:
        os.close(fd)
