"""Removing from the store what has no name and is not in use."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .._config.errors import SandboxError
from .._sys import files
from .._sys.forking import FileLock, lock_directory
from . import documents, stored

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


def remove(name: str) -> list[str]:
    """Take away a name, or by id all of an image's names, and return those that went."""
    store = stored.directory()
    with locked(store):
        image_id, keys = stored.match(store, name)
        known = stored.read_names(store)
        write_names(store, {key: entry for key, entry in known.items() if key not in keys})
    collect(store)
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
    """Under the lock, things are only moved to where `sweep` will find them."""
    with locked(store):
        bin_ = f"{store}/tmp/{os.urandom(8).hex()}"
        os.mkdir(bin_, 0o700)
        named = {entry["id"][7:] for entry in stored.read_names(store).values()}
        used = _pinned(store)
        for name in os.listdir(store + "/roots"):
            place = f"{store}/roots/{name}"
            if name not in named and (lock := lock_directory(place, wait=False)):
                with lock:
                    os.rename(place, f"{bin_}/root-{name}")
            else:
                used |= _blobs_of(place)
        used |= _blobs_of_steps(store, used)
        for name in set(os.listdir(store + "/blobs")) - used:
            os.rename(f"{store}/blobs/{name}", f"{bin_}/{name}")
    sweep(store)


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


def _blobs_of_steps(store: str, used: set[str]) -> set[str]:
    kept = set()
    for name in os.listdir(store + "/steps"):
        path = f"{store}/steps/{name}"
        blob = stored.read_json(path)["digest"][7:]
        if blob in used or time.time() - os.stat(path).st_mtime < STEP_LIFE:
            kept.add(blob)
        else:
            os.unlink(path)
    return kept
