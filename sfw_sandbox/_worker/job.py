"""One job inside the sandbox, from the order that describes it to its exit status."""

import errno
import posix

from .._wire import messages
from .._wire.signals import signal
from . import members, spawn
from .loop import Loop
from .streams import Streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._wire.shapes import Order, Setup
    from .overlay import Overlays
    from .terminal import Terminal
    from .wipe import Wiper


class Context:
    """What the worker's set-up leaves for its jobs."""

    def __init__(self, setup: "Setup") -> None:
        self.setup = setup
        self.overlays: Overlays | None = None
        self.wiper: Wiper | None = None


class Job:
    def __init__(self, loop: Loop, descriptors: list[int], context: Context) -> None:
        self._loop = loop
        self._control, *passed = descriptors
        self._streams = Streams(loop, passed)
        self._context = context
        self._orders = messages.OrderDecoder()
        self._members: members.Everyone | members.Tagged = members.Everyone()
        self._terminal: Terminal | None = None
        self._watched: bytes | None = None
        self._status: int | None = None
        # What happens to the other processes when the first one ends: "leave", "await" or "kill".
        self._rest = "leave"
        self.pid = 0
        self.done = False
        posix.set_blocking(self._control, False)
        loop.readers[self._control] = self._receive

    def _receive(self) -> None:
        try:
            data = posix.read(self._control, messages.READ_SIZE)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._abandon()
        for verb, *arguments in self._orders.feed(data):
            if not self.done:
                getattr(self, f"_on_{verb}")(*arguments)

    def _abandon(self) -> None:
        """Whoever asked for this job has gone, so it ends."""
        del self._loop.readers[self._control]
        if self.pid:
            self._on_stop(signal.SIGKILL)
        else:
            self._finish()

    def _on_start(self, order: "Order") -> None:
        if order["alone"]:
            self._rest = "kill"
        else:
            self._members = members.Tagged()
        self._watched = order["watch"]
        try:
            posix.umask(order["umask"])
            _enter(order["folders"], order["files"], order["workdir"])
        except OSError as error:
            self._finish("no-folder", error.errno or errno.EIO)
            return
        try:
            if order["task"] == ["wipe"] and self._context.wiper:
                self._context.wiper.wipe()
                self._finish("exited", 0, 0)
                return
            self.pid = self._start_task(order) if order["task"] else self._start_command(order)
        except OSError as error:
            self._finish("no-program", error.errno or errno.EIO)
        else:
            self._tell("started")
        finally:
            posix.chdir("/")
            self._streams.let_go()

    def _start_task(self, order: "Order") -> int:
        from .tasks import start

        return start(order["task"], self._streams.connect(order, None), self._context.overlays)

    def _start_command(self, order: "Order") -> int:
        keyboard = None
        if order["terminal"]:
            keyboard = self._open_terminal(*order["terminal"], order["alone"])
        streams = self._streams.connect(order, self._terminal)
        command = spawn.Command(order["argv"], order["env"], streams)
        rlimits = self._context.setup["rlimits"]
        spawn.set_stack_size(order["stack"])
        if self._terminal and keyboard is not None:
            try:
                return command.fork(self._terminal.attach, rlimits)
            finally:
                self._terminal.connect(keyboard)
        if rlimits:
            return command.fork(lambda: posix.setpgid(0, 0), rlimits)
        return command.spawn()

    def _open_terminal(self, settings: bytes, size: bytes, alone: bool) -> int:
        from .terminal import Terminal

        self._terminal = Terminal(self._loop, settings, size, alone)
        return self._streams.passed.pop(0)

    def _on_signal(self, number: int, scope: str) -> None:
        if scope == "all":
            self._members.signal(number)
        elif scope == "group" and self._terminal:
            self._terminal.signal_foreground(number)
        elif self._status is None:
            members.send(-self.pid if scope == "group" else self.pid, number)

    def _on_stop(self, number: int) -> None:
        """Signal every process, and report only when the last has ended."""
        self._rest = "kill" if number == signal.SIGKILL else "await"
        self._members.signal(number)
        if number != signal.SIGKILL:
            self._members.signal(signal.SIGCONT)

    def _on_resize(self, size: bytes) -> None:
        if self._terminal:
            self._terminal.resize(size)
            if not self._context.setup["signals_resize"]:
                self._terminal.signal_foreground(signal.SIGWINCH)

    def reaped(self, status: int) -> None:
        """The first process has ended or stopped."""
        if not posix.WIFSTOPPED(status):
            self._status = status
            self._close_terminal()
        elif posix.WSTOPSIG(status) == signal.SIGTSTP and self._terminal:
            self._tell("stopped")

    def settle(self) -> None:
        """Report the end if it has come. Called whenever processes were reaped."""
        if self._status is None or self.done:
            return
        if self._rest != "leave" and self._members.remain():
            if self._rest == "kill":
                self._members.signal(signal.SIGKILL)
            return
        self._finish("exited", self._status, _holds_something(self._watched))

    def _finish(self, event: str = "", *numbers: int) -> None:
        self.done = True
        self._streams.let_go()
        self._close_terminal()
        for number, offset in self._streams.finish().items():
            self._tell("read-to", number, offset)
        if event:
            self._tell(event, *numbers)
        self._loop.close(self._control)

    def _close_terminal(self) -> None:
        if self._terminal:
            self._terminal.close()
            self._terminal = None

    def _tell(self, event: str, *numbers: int) -> None:
        try:
            posix.write(self._control, messages.encode_event(event, *numbers))
        except OSError:
            return  # The host has gone, which `_receive` will notice.


def _enter(directories: list[bytes], files: dict[bytes, bytes], workdir: bytes) -> None:
    for directory in directories:
        posix.mkdir(directory, 0o700)
    for path, content in files.items():
        with open(path, "xb") as file:
            file.write(content)
    posix.chdir(workdir)


def _holds_something(directory: bytes | None) -> int:
    if directory is None:
        return 0
    try:
        with posix.scandir(directory) as entries:
            return int(next(entries, None) is not None or posix.lstat(directory).st_mode >> 12 != 4)
    except FileNotFoundError:
        return int(posix.access(directory, posix.F_OK, follow_symlinks=False))
    except OSError:
        return 1
