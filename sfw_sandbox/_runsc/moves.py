"""Following the secrets in writable mounts, whose directories the command can rename."""

from __future__ import annotations

import os

from .._fs import remembered
from .._sys import forking, host, paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._fs.masks import Mask

# Each takes one of our caller's descriptors.
_MOST_DIRECTORIES = 256


class Moves:
    """A descriptor tells where its directory is now, even once the sandbox has ended."""

    def __init__(self) -> None:
        self._directories: dict[str, int] = {}
        self._masks: list[Mask] = []

    def follow(self, masks: list[Mask]) -> None:
        """These take the place of the earlier ones."""
        if masks == self._masks:
            return
        self._masks = masks
        homes = list(dict.fromkeys(os.path.dirname(mask.hides) for mask in masks))
        for home in self._directories.keys() - homes:
            forking.close_private(self._directories.pop(home))
        for home in homes[:_MOST_DIRECTORIES]:
            if home not in self._directories and os.path.isdir(home):
                with forking.lock:
                    self._directories[home] = forking.keep_private(os.open(home, os.O_PATH))
        if masks:
            remembered.add(masks)

    def moved(self) -> dict[str, Mask]:
        """By its old path, a new mask for each secret that was moved since the last call."""
        new_homes = {}
        for home, fd in list(self._directories.items()):
            if (now := paths.read_link(f"/proc/self/fd/{fd}")) != home:
                new_homes[home] = now
                forking.close_private(self._directories.pop(home))
        found = {}
        for mask in self._masks if new_homes else ():
            home, name = os.path.split(mask.hides)
            if home in new_homes and not host.is_gone(path := f"{new_homes[home]}/{name}"):
                known_as = mask.known_as or mask.hides
                found[mask.hides] = mask.replace(hides=path, destination=path, known_as=known_as)
        if new_homes:
            self._masks = [m for m in self._masks if os.path.dirname(m.hides) not in new_homes]
            remembered.add(found.values())
        return found

    def close(self) -> None:
        try:
            self.moved()
        finally:
            self.follow([])
