"""One job inside the sandbox, from the order that describes it to its exit status."""

import errno
import posix

from .._wire import messages
from .._wire.signals import signal
from . import members, spawn
from .loop import Loop
from .mounts import DIRECTORY
from .streams import Streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from .._wire.shapes import Order, Setup
    from .accounts import Account
    from .image import Image
    from .standby import Standby
    from .terminal import Terminal
    from .usage import MemoryHistory
    from .wipe import Wiper


class Context:
    """What the worker's set-up leaves for its jobs."""

    def __init__(self, setup: "Setup") -> None:
        self.setup = setup
        # /dev/null for reading, which a job can remove.
        self.null = -1
        self.image: Image | None = None
        self.wiper: Wiper | None = None
        self.jobs: list[Job] = []
        self.standby: Standby | None = None
        self.history: MemoryHistory | None = None

    def dismiss_standby(self) -> None:
        if self.standby:
            self.standby.dismiss()
            self.standby = None


class Job:
    def __init__(self, loop: Loop, descriptors: list[int], context: Context) -> None:
        self._loop = loop
        self._control, *passed = descriptors
        self._streams = Streams(loop, passed, context.null)
        self._context = context
        self._orders = messages.OrderDecoder()
        self._members: members.Everyone | members.Some = members.Everyone()
        self._tag: str | None = None
        self._account: Account | None = None
        self._terminal: Terminal | None = None
        self._watched: bytes | None = None
        self._status: int | None = None
        # What happens to the other processes when the first one ends: "leave", "await" or "kill".
        self._rest = "leave"
        self._is_tidy = False
        # The task that keeps an image's sandbox open, until the host ends it. Root can kill it.
        self._pause: Sequence[Any] | None = None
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
        context = self._context
        if order["is_standby"] or order["task"] == ["dismiss"]:
            context.dismiss_standby()
        if order["is_only_job"] or order["kills_leftovers"]:
            self._rest = "kill"
        if not order["is_only_job"]:
            self._tag = members.new_tag()
            self._members = members.tagged(self._tag)
        elif context.standby:
            self._members = members.all_but(context.standby.pid)
            context.standby.await_end_of_fork(self.settle)
        self._watched = order["watch"]
        if image := context.setup["image"]:
            from .accounts import Account

            try:
                self._account = Account(order["user"], image["capabilities"])
            except LookupError:
                self._finish("no-user", errno.ENOENT)
                return
        try:
            posix.umask(order["umask"])
            _enter(order, self._account)
        except OSError as error:
            self._finish("no-directory", error.errno or errno.EIO)
            return
        try:
            if order["task"] == ["wipe"] and context.wiper:
                context.wiper.wipe(context.standby)
            if order["task"] in (["wipe"], ["dismiss"]):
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
        from .tasks import TIDY, start

        self._is_tidy = order["task"][0] in TIDY
        self._pause = order["task"] if order["task"][0] == "pause" and self._context.image else None
        streams, image = self._streams.connect(order, None), self._context.image
        return start(order["task"], streams, self._account, image.uppers if image else [])

    def _start_command(self, order: "Order") -> int:
        keyboard = None
        if order["terminal"]:
            keyboard = self._open_terminal(*order["terminal"], order["is_only_job"])
        streams = self._streams.connect(order, self._terminal)
        if self._account and not self._account.is_workers:
            for fd in self._streams.made:  # Or it could not open /dev/stdout.
                self._account.give(fd)
        if order["handover"] and self._context.standby:
            return self._hand_over(self._context.standby, order["handover"], streams)
        if order["is_standby"]:
            return self._start_standby(order, streams)
        return self._spawn(order, streams, keyboard)

    def _start_standby(self, order: "Order", streams: dict[int, int]) -> int:
        """This job is over once the process is ready, and leaves it running."""
        from .standby import DESCRIPTOR, Standby

        def on_ready() -> None:
            if not self.done and self._status is None:
                self._context.standby = standby
                self._finish("exited", 0, 0)

        if self._context.wiper:
            self._context.wiper.expect_standby()
        account = self._account
        ids = (account.uid, account.gid) if account else (posix.geteuid(), posix.getegid())
        standby = Standby(self._loop, ids)
        try:
            pid = self._spawn(order, streams | {DESCRIPTOR: standby.their_end.fileno()}, None)
        finally:
            standby.their_end.close()
        standby.await_readiness(pid, on_ready)
        return pid

    def _hand_over(self, standby: "Standby", message: bytes, streams: dict[int, int]) -> int:
        def on_end(status: int) -> None:
            self.reaped(status)
            self.settle()

        pid = standby.hand_over(message, streams, on_end)
        if pid == standby.pid:
            standby.close()
            self._context.standby, self._members = None, members.Everyone()
        return pid

    def _spawn(self, order: "Order", streams: dict[int, int], keyboard: int | None) -> int:
        command = spawn.Program(order, streams, self._account)
        rlimits = self._context.setup["rlimits"] | order["rlimits"]
        spawn.set_stack_size(order["stack"])
        if self._terminal and keyboard is not None:
            try:
                return command.fork(self._terminal.attach, rlimits)
            finally:
                self._terminal.connect(keyboard)
        if rlimits or (self._account and not self._account.is_workers):
            return command.fork(lambda: posix.setpgid(0, 0), rlimits)
        return command.spawn()

    def _open_terminal(self, settings: bytes, size: bytes, is_only_job: bool) -> int:
        from .terminal import Terminal

        self._terminal = Terminal(self._loop, settings, size, is_only_job)
        return self._streams.passed.pop(0)

    def may_end(self) -> None:
        self._pause = None

    def _on_signal(self, number: int, scope: str) -> None:
        if self._pause and number in (
            signal.SIGTERM,
            signal.SIGINT,
            signal.SIGKILL,
            self._pause[1],
        ):
            self.may_end()
        if scope == "all":
            self._members.signal(number)
        elif scope == "group" and self._terminal:
            self._terminal.signal_foreground(number)
        elif self._status is None:
            members.send(-self.pid if scope == "group" else self.pid, number)

    def _on_stop(self, number: int) -> None:
        """Signal every process, and report only when the last has ended."""
        self.may_end()
        number = signal.SIGTERM if self._is_tidy else number
        self._rest = "kill" if number == signal.SIGKILL else "await"
        self._members.signal(number)
        if number != signal.SIGKILL:
            self._members.signal(signal.SIGCONT)

    def _on_measure(self) -> None:
        from .usage import by_tag

        memory, milliseconds = by_tag().get(self._tag or "", (0, 0))
        self._tell("uses", memory >> 20, milliseconds)

    def _history(self) -> "MemoryHistory":
        from .usage import MemoryHistory

        self._context.history = self._context.history or MemoryHistory(members.tag_of(self.pid))
        return self._context.history

    def _on_note(self) -> None:
        """This and the next come to the job that keeps a long-lived sandbox open."""
        self._history().note()

    def _on_evict(self, step: int, grown_since: float) -> None:
        if culprit := self._history().culprit(step, grown_since):
            for job in self._context.jobs:
                if job._tag == culprit and not job.done:
                    job._tell("evicted")
            members.tagged(culprit).signal(signal.SIGKILL)

    def _on_resize(self, size: bytes) -> None:
        if self._terminal:
            self._terminal.resize(size)
            if not self._context.setup["signals_resize"]:
                self._terminal.signal_foreground(signal.SIGWINCH)

    def reaped(self, status: int) -> None:
        """The first process has ended or stopped."""
        if self._pause:
            self._pause_again(status)
        elif not posix.WIFSTOPPED(status):
            self._status = status
            self._close_terminal()
        elif posix.WSTOPSIG(status) == signal.SIGTSTP and self._terminal:
            self._tell("stopped")

    def _pause_again(self, status: int) -> None:
        from .tasks import start

        if posix.WIFSTOPPED(status):
            members.send(self.pid, signal.SIGCONT)
        elif self._pause:
            members.new_tag()  # Or it would count as a process of the latest job.
            self.pid = start(self._pause, {}, None, [])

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


def _enter(order: "Order", account: "Account | None") -> None:
    for directory in order["directories"]:
        posix.mkdir(directory, 0o700)
    for path, content in order["files"].items():
        with open(path, "xb") as file:
            file.write(content)
    if account and not account.is_workers:
        for path in (*order["files"], *reversed(order["directories"])):
            account.give(path)
    posix.chdir(order["workdir"])


def _holds_something(directory: bytes | None) -> int:
    if directory is None:
        return 0
    try:
        with posix.scandir(directory) as entries:
            is_filled = next(entries, None) is not None
            return int(is_filled or posix.lstat(directory).st_mode >> 12 != DIRECTORY)
    except FileNotFoundError:
        return int(posix.access(directory, posix.F_OK, follow_symlinks=False))
    except OSError:
        return 1
