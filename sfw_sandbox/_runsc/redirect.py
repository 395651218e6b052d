"""The one iptables rule of a sandbox with an allow-list, in the form that its kernel takes.

The resolver inside gives each allowed name a loopback address. This rule leads every port of those
addresses to one listener, so any port can be served, and none is kept from the command's own use.
"""

import socket
import struct

from .._wire import layout

_ENTRY = struct.Struct("=4s4s4s4s64xHBBIHH20x")
_TARGET = struct.Struct("=H29sB")
_ACCEPT = struct.pack("=i4x", -2)
_PORT_GIVEN = 2
_HOOKS = 0b11011  # All but FORWARD.


def _entry(name: bytes, options: bytes, network: bytes = b"", mask: bytes = b"") -> bytes:
    target = _TARGET.pack(_TARGET.size + len(options), name, 0) + options
    protocol = socket.IPPROTO_TCP if network else 0
    offsets = _ENTRY.size, _ENTRY.size + len(target)
    return _ENTRY.pack(b"", network, b"", mask, protocol, 0, 0, 0, *offsets) + target


def nat_table() -> bytes:
    """A `struct ipt_replace`, then its entries."""
    ports = struct.pack("!HH", layout.NAMES_PORT, layout.NAMES_PORT)
    where = struct.pack("=II8x", 1, _PORT_GIVEN) + ports + bytes(4)
    redirect = _entry(b"REDIRECT", where, layout.NAMES_NETWORK, b"\xff\xff\0\0")
    accept = _entry(b"", _ACCEPT)
    # PREROUTING, INPUT, OUTPUT with its two entries, POSTROUTING, and the end mark.
    entries = [
        accept,
        accept,
        redirect,
        accept,
        accept,
        _entry(b"ERROR", b"ERROR".ljust(32, b"\0")),
    ]
    at = [sum(map(len, entries[:count])) for count in range(len(entries) + 1)]
    starts, ends = (at[0], at[1], 0, at[2], at[4]), (at[0], at[1], 0, at[3], at[4])
    header = struct.pack("=32s3I5I5I12x", b"nat", _HOOKS, len(entries), at[-1], *starts, *ends)
    return header + b"".join(entries)
