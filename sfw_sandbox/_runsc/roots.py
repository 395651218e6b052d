"""The kinds of root. Each says which files the bundle must hold for it."""

from __future__ import annotations

import os

from .._config.value import Value
from .._sys import paths
from .._wire import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from .._fs.mounts import Bind


class Root(Value):
    """What lies below all mounts."""

    links: dict[str, str] = {}
    generated: dict[str, str] = {}
    # Files that the worker puts in `/tmp`, each with the path inside that it is copied from.
    scratch_copies: Mapping[str, str] = {}
    # The same for the home, by their text. In a kept one they replace only our own earlier ones.
    home_files: Mapping[str, str] = {}

    def contents(self) -> dict[str, bytes]:
        return {path: os.fsencode(text) for path, text in self.generated.items()}


class HostRoot(Root):
    """An empty, read-only root for the host's system to be mounted on, with some of its `/etc`."""

    copied: Sequence[str] = ()

    def contents(self) -> dict[str, bytes]:
        found = super().contents()
        for path in self.copied:
            with open(path, "rb") as file:
                found[path] = file.read()
        return found


class ImageRoot(Root):
    """An image, under a writable layer. Its links and generated files are made in that layer."""

    name: str = ""
    # Empty for a root that is not in the store.
    id: str = ""
    # Its EROFS file in the store, and the one to boot, whose owners may be exchanged.
    stored: str = ""
    path: str = ""
    entrypoint: Sequence[str] = ()
    command: Sequence[str] = ()
    # As the image has it, unchecked. Only a dry run shows it.
    healthcheck: object = None
    # Made if they are missing.
    workdirs: Sequence[str] = ()
    # The directories and links that lead to mounts, the innermost first.
    ways: Sequence[str] = ()
    # Whether `/tmp` has a layer of its own, of the size that the user chose.
    limits_tmp: bool = False
    # The certificate of this sandbox's authority, which no commit may keep.
    authority: str = ""
    # What the worker boots on.
    worker: HostRoot = HostRoot()
    workers_mounts: list[Bind] = []

    def staged_files(self) -> list[str]:
        return [path for path in self.generated if not paths.within(path, layout.PRIVATE)]

    def contents(self) -> dict[str, bytes]:
        found = super().contents()
        staged = {layout.STAGED_FILES + path: found.pop(path) for path in self.staged_files()}
        return found | staged | self.worker.contents()
