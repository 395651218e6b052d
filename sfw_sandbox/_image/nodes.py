"""A root's names and attributes in memory, while layers are applied. The data is on disk."""

from __future__ import annotations

import stat

IMPLIED_MODE = stat.S_IFDIR | 0o755


class Node:
    """`layer` counts from 1, and is the last that wrote this name or anything below it."""

    __slots__ = ("block", "gid", "layer", "links", "mode", "mtime_ns", "nid", "size", "uid")

    def __init__(self, mode: int, uid: int, gid: int, mtime_ns: int, layer: int) -> None:
        self.mode = mode
        self.uid = uid
        self.gid = gid
        self.mtime_ns = mtime_ns
        self.layer = layer
        self.size = self.block = 0
        # Counted when the metadata is written.
        self.nid = self.links = 0


class Directory(Node):
    """`listed` is the last layer with an entry for it. No layer before `since` has a file in it."""

    __slots__ = ("children", "listed", "since")

    def __init__(self, layer: int) -> None:
        super().__init__(IMPLIED_MODE, 0, 0, 0, layer)
        self.children: dict[bytes, Node | HardLink] = {}
        self.listed = 0
        self.since = layer


class HardLink:
    """A further name, which may come from a later layer than the file does."""

    __slots__ = ("layer", "node")

    def __init__(self, node: Node, layer: int) -> None:
        self.node = node
        self.layer = layer
