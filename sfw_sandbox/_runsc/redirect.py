"""The iptables rules of a sandbox with an allow-list, in the form that its kernel takes.

The resolver inside gives each allowed name a loopback address. One rule leads every port of those
addresses to one listener, so any port can be served, and none is kept from the command's own use.
The allowed ports of the host's loopback lead there too, each by a rule of its own.
"""

import socket
import struct
from collections.abc import Sequence

from .._wire import layout

_ENTRY = struct.Struct("=4s4s4s4s64xHBBIHH20x")
_TARGET = struct.Struct("=H29sB")
_ACCEPT = struct.pack("=i4x", -2)
_PORT_GIVEN, _OTHER_SOURCE = 2, 8
_ONE_ADDRESS = b"\xff" * 4
_HOOKS = 0b11011  # All but FORWARD.


def _entry(
    name: bytes, options: bytes, network: bytes = b"", mask: bytes = b"", port: int = 0
) -> bytes:
    target = _TARGET.pack(_TARGET.size + len(options), name, 0) + options
    match, source, inverted = b"", (b"", b""), 0
    if port:
        ports = struct.pack("=4H8x", 0, 0xFFFF, port, port)
        match = _TARGET.pack(_TARGET.size + len(ports), b"tcp", 0) + ports
        source, inverted = (socket.inet_aton(layout.DIALLER), _ONE_ADDRESS), _OTHER_SOURCE
    protocol = socket.IPPROTO_TCP if network else 0
    offsets = _ENTRY.size + len(match), _ENTRY.size + len(match) + len(target)
    head = _ENTRY.pack(source[0], network, source[1], mask, protocol, 0, inverted, 0, *offsets)
    return head + match + target


def nat_table(loopback: Sequence[tuple[str, int]]) -> bytes:
    """A `struct ipt_replace`, then its entries."""
    ports = struct.pack("!HH", layout.NAMES_PORT, layout.NAMES_PORT)
    where = struct.pack("=II8x", 1, _PORT_GIVEN) + ports + bytes(4)
    redirects = [_entry(b"REDIRECT", where, layout.NAMES_NETWORK, b"\xff\xff\0\0")]
    redirects += [
        _entry(b"REDIRECT", where, socket.inet_aton(address), _ONE_ADDRESS, port)
        for address, port in loopback
    ]
    accept, end = _entry(b"", _ACCEPT), _entry(b"ERROR", b"ERROR".ljust(32, b"\0"))
    # PREROUTING, INPUT, OUTPUT with its rules, POSTROUTING, and the end mark.
    entries = [accept, accept, *redirects, accept, accept, end]
    at = [sum(map(len, entries[:count])) for count in range(len(entries) + 1)]
    starts, ends = (at[0], at[1], 0, at[2], at[-3]), (at[0], at[1], 0, at[-4], at[-3])
    header = struct.pack("=32s3I5I5I12x", b"nat", _HOOKS, len(entries), at[-1], *starts, *ends)
    return header + b"".join(entries)
