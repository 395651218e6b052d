"""The project secrets that a command could have put where the search would not find them again.

In a writable mount it can rename their directories, close those to a listing, or remove the symlink
that gave a file its name. So each is noted in the state directory, and later runs ask for it.
"""

from __future__ import annotations

import os

from .._config.errors import SandboxError, describe
from .._sys import files, host, paths
from . import cache, state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .masks import Mask

_PART, _VERSION = "secrets", "1"


def _notes() -> dict[str, tuple[str, str]]:
    """By the note's own path: where the secret is, and the path that made it one."""
    directory, found = f"{state.path()}/{_PART}", {}
    for name in host.list_directory(directory):
        version, *fields = host.read_text(f"{directory}/{name}").split("\0")
        if version == _VERSION and len(fields) == 2 and os.path.normpath(fields[0]) == fields[0]:
            found[f"{directory}/{name}"] = fields[0], fields[1]
    return found


def within(trees: Iterable[str]) -> dict[str, str]:
    trees = list(trees)
    return {path: name for path, name in _notes().values() if paths.within_any(path, trees)}


def add(masks: Iterable[Mask]) -> None:
    """The notes on files that have gone go at the same time."""
    notes = _notes()
    new = {(mask.hides, mask.known_as or mask.hides) for mask in masks}.difference(notes.values())
    try:
        for path, name in new:
            number = cache.checksum(os.fsencode(path))
            content = os.fsencode("\0".join((_VERSION, path, name)))
            files.write_atomically(f"{state.directory(_PART)}/{number}", content)
        for note, (path, _) in notes.items() if new else ():
            if host.is_gone(path) and os.path.lexists(note):
                os.unlink(note)
    except FileNotFoundError:
        return  # Another run has removed that note.
    except OSError as error:
        raise SandboxError(
            f"cannot note the project's secrets ({describe(error)}); "
            f"check the space and rights in {state.path()}"
        ) from None
