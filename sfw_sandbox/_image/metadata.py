"""Writing a tree's directories and inodes as EROFS, and reading them back."""

import os
import stat
from typing import BinaryIO

from . import erofs, listings
from .nodes import Directory, HardLink, Node
from .reader import Root

# A device has none, and is left out.
_TYPES = {stat.S_IFREG: 1, stat.S_IFDIR: 2, stat.S_IFIFO: 5, stat.S_IFLNK: 7}
_CHARACTER_DEVICE = 3
_KIND = 0o170000


def write(file: BinaryIO, top: Directory, block: int) -> None:
    """Make a whole root of a file whose data ends before `block`."""
    nodes, parents = _number(top)
    file.seek(block * erofs.BLOCK)
    file.truncate()
    for directory, parent in parents:
        data = _listing({b".": directory, b"..": parent} | _kept(directory))
        directory.block, directory.size = block, len(data)
        file.write(data + bytes(-len(data) % erofs.BLOCK))
        block += erofs.blocks_for(len(data))
    pack, form = erofs.INODE.pack, erofs.EXTENDED_AND_PLAIN
    file.write(pack(form, stat.S_IFCHR, 0, 0, erofs.WHITEOUT_NID, 0, 0, 0, 0, 1))
    for node in nodes:
        seconds, rest = divmod(node.mtime_ns, 10**9)
        place = (node.size, node.block, node.nid)
        file.write(pack(form, node.mode, *place, node.uid, node.gid, seconds, rest, node.links))
        node.nid = 0
    file.write(bytes(-file.tell() % erofs.BLOCK))
    counts = (len(nodes), file.tell() // erofs.BLOCK, block)
    file.seek(erofs.SUPERBLOCK_AT)
    file.write(erofs.SUPERBLOCK.pack(erofs.MAGIC, erofs.BLOCK_BITS, erofs.TOP_NID, *counts))
    file.flush()


def _kept(directory: Directory) -> dict[bytes, Node]:
    return {
        name: node
        for name, entry in directory.children.items()
        if (node := entry.node if isinstance(entry, HardLink) else entry).mode & _KIND in _TYPES
    }


def _number(top: Directory) -> tuple[list[Node], list[tuple[Directory, Directory]]]:
    """Give nids and count links. Returns every node, and every directory with its parent."""
    nodes: list[Node] = [top]
    parents = [(top, top)]
    top.nid = erofs.TOP_NID
    for directory, _ in parents:
        directory.links = 2
        for node in _kept(directory).values():
            if node.nid:
                node.links += 1
                continue
            node.nid, node.links = erofs.TOP_NID + len(nodes) * erofs.NIDS_PER_INODE, 1
            nodes.append(node)
            if isinstance(node, Directory):
                parents.append((node, directory))
                directory.links += 1
    return nodes, parents


def _listing(entries: dict[bytes, Node]) -> bytes:
    data = bytearray()
    # Lookups are binary searches, so "." and ".." are sorted like any other name.
    for names in listings.blocks_of(sorted(entries)):
        data += bytes(-len(data) % erofs.BLOCK)
        at = len(names) * erofs.DIRENT.size
        for name in names:
            if node := entries.get(name):
                data += erofs.DIRENT.pack(node.nid, at, _TYPES[node.mode & _KIND])
            else:
                data += erofs.DIRENT.pack(erofs.WHITEOUT_NID, at, _CHARACTER_DEVICE)
            at += len(name)
        data += b"".join(names)
    return bytes(data)


def read(root: Root) -> tuple[Directory, int]:
    """The tree of a root, and how many names it has."""
    size = erofs.TOP_NID * erofs.NID_BYTES + root.inodes * erofs.INODE.size
    nodes: list[Node] = []
    for fields in erofs.INODE.iter_unpack(os.pread(root.fd, size, root.table_at)):
        node = Directory(0) if stat.S_ISDIR(fields[1]) else Node(0, 0, 0, 0, 0)
        _, node.mode, node.size, node.block, _, node.uid, node.gid, seconds, rest, _ = fields
        node.mtime_ns = seconds * 10**9 + rest
        nodes.append(node)
    count = 0
    for index, node in enumerate(nodes):
        if isinstance(node, Directory):
            children = root.children(root.inode(index * erofs.NIDS_PER_INODE)).items()
            node.children = {name: nodes[nid // erofs.NIDS_PER_INODE] for name, nid in children}
            count += len(children)
    top = nodes[erofs.TOP_NID // erofs.NIDS_PER_INODE]
    assert isinstance(top, Directory)
    return top, count
