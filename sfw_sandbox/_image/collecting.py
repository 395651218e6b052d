"""Removing from the store what has no name and is not in use. It needs no free space."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from .._config.errors import SandboxError, describe
from .._fs import state
from .._sys import files
from .._sys.forking import FileLock, lock_directory
from . import bounds, documents, stored

STEP_LIFE = 7 * 86400
# In a transaction's directory, an empty file for each blob that it relies on.
PINS = "pins"


@contextmanager
def locked(store: str) -> Iterator[None]:
    """For any change to the store outside a transaction's own directory. Held only briefly."""
    with FileLock(store) as lock:
        lock.acquire()
        yield


def write_names(store: str, known: object) -> None:
    files.write_atomically(store + "/names.json", documents.encode(known), durable=True)
    files.sync(store)


def _strike_out(store: str, key: str) -> None:
    """One byte, in place: that takes no new block, and no reader or kill can meet half of it."""
    with open(store + "/names.json", "r+b", buffering=0, opener=state.open_stored) as file:
        file.seek(file.read().index(documents.encode(key)) + 1)
        file.write(stored.STRUCK_OUT.encode())
        os.fsync(file.fileno())


def remove(name: str) -> list[str]:
    """Take away a name, or by id all of an image's names, and return those that went.

    The build cache goes too if no name is left, or if the disk is too full to build on.
    """
    store = stored.directory()
    try:
        with locked(store):
            image_id, keys = stored.match(store, name)
            known = stored.read_names(store)
            named = [entry["id"] for key, entry in known.items() if key not in keys]
            keeps_steps = bool(named) and bounds.free_bytes(store) >= bounds.SPARE_BYTES
            try:
                for key in keys:
                    _strike_out(store, key)
            finally:
                # Where even that byte needs room, as on Btrfs, this makes it for a second try.
                _set_aside(store, named, STEP_LIFE * keeps_steps)
    except OSError as error:
        raise SandboxError(f"cannot remove the name ({describe(error)}); try again") from None
    finally:
        sweep(store)
    if not image_id:
        raise stored.missing(name)
    return keys


def usage(store: str, image_id: str) -> tuple[int, bool]:
    """The disk space of an image's roots and layers, and whether it is held. Needs the lock."""
    place = f"{store}/roots/{image_id[7:]}"
    if not os.path.isdir(place):
        return 0, False
    parts = [f"{place}/{name}" for name in os.listdir(place)]
    size = 0
    for path in parts + [f"{store}/blobs/{name}" for name in _blobs_of(place)]:
        with suppress(FileNotFoundError):
            size += os.stat(path).st_blocks * 512
    with FileLock(place) as lock:
        return size, not lock.acquire(wait=False)


def collect(store: str) -> None:
    with locked(store):
        _set_aside(store, [entry["id"] for entry in stored.read_names(store).values()], STEP_LIFE)
    sweep(store)


def _set_aside(store: str, named: Collection[str], step_life: float) -> None:
    """Needs the lock. A root is only moved, whole, to where `sweep` will find it."""
    used, kept = _pinned(store), {image_id[7:] for image_id in named}
    for name in os.listdir(store + "/roots"):
        place = f"{store}/roots/{name}"
        if name not in kept and (lock := lock_directory(place, wait=False)):
            with lock:
                os.rename(place, f"{store}/tmp/{os.urandom(8).hex()}")
        else:
            used |= _blobs_of(place)
    used |= _blobs_of_steps(store, used, step_life)
    for name in set(os.listdir(store + "/blobs")) - used:
        os.unlink(f"{store}/blobs/{name}")


def sweep(store: str) -> None:
    """Remove the directories of transactions that have ended, however they did."""
    with locked(store):  # So that none is between being made and being locked.
        found = os.listdir(store + "/tmp")
    for name in found:
        if lock := lock_directory(place := f"{store}/tmp/{name}", wait=False):
            with lock:
                files.remove(place)


def _blobs_of(place: str) -> set[str]:
    try:
        return {layer["digest"][7:] for layer in stored.read_json(place + "/layers.json")}
    except (FileNotFoundError, SandboxError):
        return set()  # A damaged image must not keep others from being removed.


def _pinned(store: str) -> set[str]:
    pinned = set()
    for name in os.listdir(store + "/tmp"):
        try:
            with FileLock(f"{store}/tmp/{name}") as lock:
                if not lock.acquire(wait=False):
                    pinned |= set(os.listdir(f"{store}/tmp/{name}/{PINS}"))
        except FileNotFoundError:
            continue
    return pinned


def _blobs_of_steps(store: str, used: set[str], life: float) -> set[str]:
    kept = set()
    for name in os.listdir(store + "/steps"):
        path = f"{store}/steps/{name}"
        try:
            blob = stored.read_json(path)["digest"][7:]
        except SandboxError:
            blob = ""  # A damaged record must not keep the store from being emptied.
        if blob and (blob in used or abs(time.time() - os.stat(path).st_mtime) < life):
            kept.add(blob)
        else:
            os.unlink(path)
    return kept
