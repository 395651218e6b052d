"""Keeping the holes in files. They are found by content, since gVisor does not report them."""

import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

_PAGE = 4096
_ZERO_PAGE = bytes(_PAGE)


def filled_ranges(data: bytes) -> "Iterator[tuple[int, int]]":
    """The start and end of each stretch between whole pages of zeros."""
    start = 0
    if data != bytes(len(data)):
        for page in range(0, len(data), _PAGE):
            if data.startswith(_ZERO_PAGE, page):
                if start < page:
                    yield start, page
                start = page + _PAGE
        if start < len(data):
            yield start, len(data)


def write_sparsely(fd: int, chunks: "Iterable[bytes | memoryview]") -> None:
    """Fill an empty file."""
    size = written = 0
    for chunk in chunks:
        data = bytes(chunk)
        for start, end in filled_ranges(data):
            while start < end:
                start += posix.pwrite(fd, memoryview(data)[start:end], size + start)
            written = size + end
        size += len(data)
    if written < size:
        posix.ftruncate(fd, size)
