"""The part of the EROFS format that our roots use, which is what every supported runsc reads.

A root is uncompressed, with no extended attributes and no inline data. In 4096-byte blocks, it has:

    the superblock | files and symlinks | directories, the top one first | one table of inodes

So a layer appends its data, and only the last two parts are written anew.
"""

from __future__ import annotations

import struct

BLOCK = 4096
BLOCK_BITS = 12
MAGIC = 0xE0F5E1E2
SUPERBLOCK_AT = 1024
# Magic, block bits, the top directory's nid, inodes, blocks, and the table's first block.
SUPERBLOCK = struct.Struct("<I8xBxHQ12xII84x")
# Format, mode, size, first block, number, owner, group, seconds, nanoseconds and links.
INODE = struct.Struct("<H2xH2xQIIIIQII16x")
OWNER_AT = 24
EXTENDED_AND_PLAIN = 1
# The nid, the name's place in the block, and the file's type.
DIRENT = struct.Struct("<QHBx")
# A nid counts 32 bytes from the start of the table.
NID_BYTES = 32
NIDS_PER_INODE = INODE.size // NID_BYTES
# A nid is also the inode number, and readdir(3) passes over an entry whose number is 0. So the
# table starts with the whiteout that fills directories' blocks; see listings.py.
WHITEOUT_NID = 0
# The top directory comes next, since its nid has only 16 bits.
TOP_NID = NIDS_PER_INODE


def blocks_for(size: int) -> int:
    return (size + BLOCK - 1) >> BLOCK_BITS


def entries_in(block: bytes) -> dict[bytes, int]:
    """The names in one block of a directory, in order, with their nids."""
    entries = list(DIRENT.iter_unpack(block[: DIRENT.unpack_from(block)[1]]))
    ends = [start for _, start, _ in entries[1:]] + [len(block.rstrip(b"\0"))]
    pairs = zip(entries, ends, strict=True)
    return {block[start:end]: nid for (nid, start, _), end in pairs if nid != WHITEOUT_NID}
