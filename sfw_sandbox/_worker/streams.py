"""A job's descriptors, made from those that the host passed with its order."""

import _socket
import posix

from .loop import Loop
from .relay import OutputRelay, Relay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._wire.shapes import Order
    from .terminal import Terminal

_SEEK_SET, _SEEK_CUR = 0, 1


class Streams:
    """The host passes stdin or the keyboard, then the further inputs, then the outputs."""

    def __init__(self, loop: Loop, passed: list[int], null: int) -> None:
        self._loop = loop
        self._null = null
        self.passed = passed
        self._jobs_ends: list[int] = []
        # Those of the job's ends that are the sandbox's own pipes or terminal, and not the host's.
        self.made: list[int] = []
        self._outputs: list[OutputRelay] = []
        self._files: dict[int, int] = {}

    def connect(self, order: "Order", terminal: "Terminal | None") -> dict[int, int]:
        """The worker's descriptor for each of the job's numbers."""
        streams = {}
        if terminal:
            streams[0] = terminal.replica
        elif order["stdin"] != "closed":
            if order["stdin"] == "null":
                self.passed.insert(0, posix.dup(self._null))
            streams[0] = self._take()
        for number in order["inputs"]:
            streams[number] = self._take()
        for number, offset in order["offsets"].items():
            self._files[number] = posix.dup(streams[number])
            posix.lseek(streams[number], offset, _SEEK_SET)
        for numbers in order["outputs"]:
            if order["task"]:
                end = self._take()
            else:
                source, end = self._output_pair(numbers, streams.get(numbers[0]), terminal)
                self._jobs_ends.append(end)
                self.made.append(end)
                self._outputs.append(OutputRelay(self._loop, source, self.passed.pop(0)))
            streams.update(dict.fromkeys(numbers, end))
        return {number: self._outside(fd, streams) for number, fd in streams.items()}

    def _take(self) -> int:
        """The next passed descriptor, for the job to use as it is."""
        self._jobs_ends.append(fd := self.passed.pop(0))
        posix.set_blocking(fd, True)
        return fd

    def _output_pair(
        self, numbers: list[int], incoming: int | None, terminal: "Terminal | None"
    ) -> tuple[int, int]:
        if terminal and 1 in numbers:
            return posix.dup(terminal.master), posix.dup(terminal.replica)
        if incoming is None:
            return posix.pipe()
        ours, theirs = _socket.socketpair()
        source = posix.dup(incoming)

        def end_input() -> None:
            self._loop.close(source)
            try:
                ours.shutdown(_socket.SHUT_WR)
            except OSError:
                pass
            self._loop.close(ours.detach())

        Relay(self._loop, source, ours.fileno(), end_input)
        return posix.dup(ours.fileno()), theirs.detach()

    def _outside(self, fd: int, numbers: dict[int, int]) -> int:
        """A copy that putting the job's other descriptors in place will not overwrite."""
        while fd in numbers:
            self._jobs_ends.append(fd := posix.dup(fd))
        return fd

    def let_go(self) -> None:
        """The job has its own copies now, or never will."""
        for descriptors in (self.passed, self._jobs_ends):
            while descriptors:
                posix.close(descriptors.pop())

    def finish(self) -> dict[int, int]:
        """Deliver the last output. Returns where the job stopped in each file."""
        for output in self._outputs:
            output.finish()
        offsets = {number: posix.lseek(fd, 0, _SEEK_CUR) for number, fd in self._files.items()}
        while self._files:
            posix.close(self._files.popitem()[1])
        return offsets
