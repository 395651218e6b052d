"""A job's user in an image, by the image's accounts as they are when the job starts."""

import posix

from .._wire import accounts
from . import identity
from .mounts import FILE


class Account:
    """Making it raises LookupError for a name that the image does not have."""

    def __init__(self, spec: bytes, roots_capabilities: list[int]) -> None:
        passwd, group = map(_read, accounts.ACCOUNT_FILES)
        self.uid, self.gid, self._groups, self.home = accounts.find_user(spec, passwd, group)
        self.capabilities = roots_capabilities if self.uid == 0 else []

    @property
    def is_workers(self) -> bool:
        """If so, the worker can start its job without a fork."""
        return (self.uid, self.gid) == (posix.geteuid(), posix.getegid())

    def take_groups(self) -> None:
        posix.setgroups(self._groups)
        posix.setresgid(self.gid, self.gid, self.gid)

    def take_for_program(self) -> None:
        self.take_groups()
        posix.setresuid(self.uid, self.uid, self.uid)

    def take_for_task(self) -> None:
        self.take_groups()
        identity.become_worker(self.uid)

    def give(self, path: bytes | int) -> None:
        posix.chown(path, self.uid, self.gid, follow_symlinks=isinstance(path, int))


def _read(path: bytes) -> bytes:
    """A job may have put anything there."""
    try:
        if posix.stat(path).st_mode >> 12 != FILE:
            return b""
        with open(
            posix.open(path, posix.O_RDONLY | posix.O_NONBLOCK | posix.O_NOCTTY), "rb"
        ) as file:
            return file.read(min(posix.fstat(file.fileno()).st_size, accounts.LARGEST_FILE)) or b""
    except OSError:
        return b""
