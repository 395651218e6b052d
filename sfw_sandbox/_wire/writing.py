"""Plain writes for both sides. Every boot loads this, so it imports nothing of ours."""

import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator


def write_all(fd: int, data: bytes | memoryview) -> None:
    view = memoryview(data)
    while view:
        view = view[posix.write(fd, view) :]


def make_directories(path: bytes) -> None:
    parts = path.split(b"/")
    for end in range(1, len(parts) + 1):
        directory = b"/".join(parts[:end])
        if directory and not posix.access(directory, posix.F_OK):
            try:
                posix.mkdir(directory, 0o777)
            except FileExistsError:
                continue


def in_bulk(pieces: "Iterable[bytes]", size: int) -> "Iterator[bytes]":
    """Small pieces go together, since inside each read from the host or write to it is slow."""
    pending = bytearray()
    for piece in pieces:
        pending += piece
        if len(pending) >= size:
            yield bytes(pending)
            pending.clear()
    yield bytes(pending)
