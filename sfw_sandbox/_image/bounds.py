"""An image is hostile input. These are its stated bounds, and the refusals that go with them."""

from __future__ import annotations

import os

from .._config.errors import SandboxError, TooLargeError, printable, shortened

# Over all of an image's layers, also for what a later layer deletes.
MOST_BYTES = 128 << 30
MOST_ENTRIES = 2_000_000
MOST_LAYERS = 256
DEEPEST = 256
LONGEST_NAME = 255
LONGEST_PATH = 4095
MOST_LINKS = 40
# A pax header, a GNU long name or a sparse file's map.
LARGEST_HEADER = 1 << 20
# A manifest, an index or a configuration.
LARGEST_DOCUMENT = 4 << 20
MOST_ARCHIVE_MEMBERS = 20_000
# Left free on the store's disk.
SPARE_BYTES = 256 << 20

_BETWEEN_LOOKS = 32 << 20


def damaged(cause: str) -> SandboxError:
    return SandboxError(f"{cause}; get the image again, or build it anew")


def too_large(what: str, bound: int | str) -> TooLargeError:
    bound = f"{bound:,}" if isinstance(bound, int) else bound
    return TooLargeError(f"{what} is over the limit of {bound}; use a smaller image")


def check_total(size: int) -> None:
    if size > MOST_BYTES:
        raise too_large("the image's size", in_units(MOST_BYTES))


def in_units(count: int) -> str:
    return f"{count / (1 << 30):.4g} GiB" if count >= 1 << 30 else f"{count / (1 << 20):.4g} MiB"


def quoted(text: object) -> str:
    """Text from an image or a registry, fit for a message."""
    return printable(shortened(os.fsdecode(text) if isinstance(text, bytes) else str(text), 160))


def free_bytes(directory: str) -> int:
    """A file system that states no size is taken to have enough."""
    disk = os.statvfs(directory)
    return disk.f_bavail * disk.f_frsize if disk.f_blocks else 2 * MOST_BYTES


class Room:
    """Counts what is about to be written in a directory, and refuses before the disk is full."""

    def __init__(self, directory: str, taken: int = 0) -> None:
        self._directory = directory
        self._taken = taken
        self._unchecked = 0

    def take(self, count: int, holes: int = 0) -> None:
        self._taken += count + holes
        check_total(self._taken)
        self._unchecked -= count
        if self._unchecked < 0:
            free = free_bytes(self._directory)
            if count + SPARE_BYTES > free:
                raise TooLargeError(
                    f"the image needs {in_units(count + SPARE_BYTES)} more on the store's disk, "
                    f"which has {in_units(free)}; make room, or set XDG_DATA_HOME to another disk"
                )
            self._unchecked = _BETWEEN_LOOKS
