"""Connecting to the first of some addresses that answers, as RFC 8305 describes."""

import errno
import itertools
import os
import select
import socket
import time
from collections.abc import Sequence

from .._sys import system

CONNECT_SECONDS = 10.0
# How long an address has to itself before the next is tried as well.
_HEAD_START = 0.25
_MOST_ADDRESSES = 16


def resolve(name: str) -> list[str]:
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def in_turns(addresses: Sequence[str]) -> list[str]:
    """IPv6 and IPv4 alternate, so that one that is broken delays the other only once."""
    first = [each for each in addresses if (":" in each) == (":" in addresses[0])]
    pairs = itertools.zip_longest(first, (each for each in addresses if each not in first))
    return [each for pair in pairs for each in pair if each][:_MOST_ADDRESSES]


def connect(addresses: Sequence[str], port: int) -> socket.socket:
    waiting, trying = in_turns(addresses), dict[int, socket.socket]()
    failure = OSError(errno.ENOENT, "its name does not resolve")
    try:
        while waiting or trying:
            try:
                if waiting:
                    deadline = time.monotonic() + CONNECT_SECONDS
                    sock = _begin(waiting.pop(0), port)
                    trying[sock.fileno()] = sock
            except OSError as error:
                failure = error
                continue
            wait = _HEAD_START if waiting else deadline - time.monotonic()
            ready = system.poll(dict.fromkeys(trying, select.POLLOUT), wait)
            if not (ready or waiting):
                raise OSError(errno.ETIMEDOUT, "no answer in time")
            for sock in map(trying.pop, ready):
                if not (code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                    return sock
                sock.close()
                failure = OSError(code, os.strerror(code))
        raise failure
    finally:
        for sock in trying.values():
            sock.close()


def _begin(address: str, port: int) -> socket.socket:
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    sock.setblocking(False)
    if (code := sock.connect_ex((address, port))) not in (0, errno.EINPROGRESS):
        sock.close()
        raise OSError(code, os.strerror(code))
    return sock
