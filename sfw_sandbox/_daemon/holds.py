"""A sandbox that several callers share lasts until the last of them lets go, or dies.

Each has a shared lock on one file of the record. Whoever gets that lock alone ends the sandbox.
"""

from .._store.records import Record
from .._sys.forking import FileLock

_FILE = "holders"


def take(record: Record) -> FileLock | None:
    """None if it is too late."""
    try:
        hold = record.lock(_FILE)
    except FileNotFoundError:
        return None
    if hold.acquire(shared=True, wait=False):
        return hold
    hold.close()
    return None


def is_the_last(hold: FileLock) -> bool:
    """If so, nobody can join until it is closed."""
    # A failed try gives up the shared lock. If even that is refused, the end has begun already.
    return hold.acquire(wait=False) or not hold.acquire(shared=True, wait=False)


def wait_for_the_last(record: Record) -> FileLock:
    """For the supervisor, which keeps the lock while it ends the sandbox."""
    hold = record.lock(_FILE)
    hold.acquire()
    return hold
