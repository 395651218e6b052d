"""The ids that jobs have.

gVisor's user 0 is the caller outside. To give that user other numbers, the worker moves into a user
namespace of its own, and every job starts there. The worker keeps the jobs' user as its effective
one and takes another as its real and saved one, so jobs can neither signal nor trace it.
"""

import posix

from .._wire import libc
from .._wire.accounts import LARGEST_ID

_CLONE_NEWUSER = 0x10000000
_WORKER, _NOBODY = 65533, 65534
_WRITE_MAPS = 'read _; printf %s "$0" >/proc/1/uid_map; printf %s "$1" >/proc/1/gid_map'


def _worker_id(uid: int) -> int:
    return _WORKER - 1 if uid == _WORKER else _WORKER


def become_worker(effective: int | None = None) -> None:
    uid = posix.geteuid() if effective is None else effective
    posix.setresuid(_worker_id(uid), uid, _worker_id(uid))


def become_job_user() -> None:
    uid = posix.geteuid()
    posix.setresuid(uid, uid, uid)


def take(uid: int, gid: int) -> None:
    """The maps can only be written from outside the namespace, so a child stays there for that.

    It is a shell, because under gVisor a fork of the worker would take far longer.
    """
    if (uid, gid) == (0, 0):
        return
    entered, tell = posix.pipe()
    argv = ["sh", "-c", _WRITE_MAPS, _map(uid, {_worker_id(uid): _WORKER}), _map(gid, {})]
    actions = [(posix.POSIX_SPAWN_DUP2, entered, 0)]
    child = posix.posix_spawn("/bin/sh", argv, {}, file_actions=actions)
    _enter_namespace(child, (tell, entered), uid, gid)


def _enter_namespace(child: int, pipe: tuple[int, int], uid: int, gid: int) -> None:
    """The `child` writes the maps when the `pipe` closes."""
    libc.call("unshare", _CLONE_NEWUSER)
    for end in pipe:
        posix.close(end)
    posix.waitpid(child, 0)
    # Both calls fail for an id that is not mapped.
    posix.setresgid(gid, gid, gid)
    posix.setresuid(uid, uid, uid)


def exchange_with_root(uid: int, gid: int) -> None:
    """For an image whose user is not root. All other ids keep their numbers.

    The image has its owners exchanged in the same way, so that each looks as it should.
    """
    if (uid, gid) == (0, 0):
        return
    entered, tell = posix.pipe()
    if not (child := posix.fork()):
        try:
            posix.close(tell)
            posix.read(entered, 1)
            for name, own in (("uid", uid), ("gid", gid)):
                posix.write(posix.open(f"/proc/1/{name}_map", posix.O_WRONLY), _exchanged(own))
        finally:
            posix._exit(0)
    _enter_namespace(child, (tell, entered), uid, gid)


def _exchanged(own: int) -> bytes:
    ranges = {(0, own, 1), (own, 0, 1), (1, 1, own - 1), (own + 1, own + 1, LARGEST_ID - own)}
    return b"".join(b"%d %d %d\n" % each for each in sorted(ranges) if each[2] > 0)


def _map(own: int, more: dict[int, int]) -> str:
    """gVisor gives all files that are not the caller's to nobody. Most are really root's."""
    outer_ids = {0: _NOBODY} | {own: 0} | more
    return "".join(f"{inner} {outer} 1\n" for inner, outer in outer_ids.items())
