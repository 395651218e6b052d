"""The worker's one event loop."""

import posix
import select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Loop:
    def __init__(self) -> None:
        self.readers: dict[int, Callable[[], None]] = {}
        self.writers: dict[int, Callable[[], None]] = {}

    def close(self, fd: int) -> None:
        self.readers.pop(fd, None)
        self.writers.pop(fd, None)
        posix.close(fd)

    def turn(self) -> None:
        """Wait until a descriptor is ready and call back. An error counts as ready."""
        readers, writers = dict(self.readers), dict(self.writers)
        poller = select.poll()
        for fd in readers.keys() | writers.keys():
            reading = select.POLLIN if fd in readers else 0
            poller.register(fd, reading | (select.POLLOUT if fd in writers else 0))
        for fd, events in poller.poll():
            # An earlier callback may have closed this number and given it to another file.
            if events & ~select.POLLOUT and fd in readers and self.readers.get(fd) is readers[fd]:
                readers[fd]()
            if events & ~select.POLLIN and fd in writers and self.writers.get(fd) is writers[fd]:
                writers[fd]()
