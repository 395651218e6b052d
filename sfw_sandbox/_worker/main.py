"""PID 1: sets the sandbox up, starts jobs on request and reaps every orphan."""

import _socket
import marshal
import posix
import sys

from .._wire import layout, messages
from .._wire.signals import signal
from . import identity, members, mounts, privileges
from .home import Home
from .job import Context, Job
from .loop import Loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from .forwarder import Forwarder
    from .locks import Locks
    from .overlay import Overlays


class Worker:
    def __init__(self) -> None:
        self._loop = Loop()
        self._forwarder: Forwarder | None = None
        self._locks: Locks | None = None
        self._overlays: Overlays | None = None
        self._channel = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, 0)
        self._channel.setblocking(True)
        self._context = Context(
            marshal.loads(messages.receive_packet(self._channel, messages.MAX_SETUP)[0])
        )
        self._children, wake = posix.pipe2(posix.O_NONBLOCK | posix.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.pthread_sigmask(signal.SIG_SETMASK, set(range(1, 32)) - {signal.SIGCHLD})

    def set_up(self) -> None:
        setup = self._context.setup
        if setup["probe"]:
            from .probe import probe

            probe()
        # A job can put files of its own where our Python was: in an image, or by renaming a
        # directory in the home.
        sys.path.clear()
        sys.path_importer_cache.clear()
        if setup["image"]:
            from .image import Image

            self._context.image = Image(setup["image"], self._channel)
        image = self._context.image
        if setup["cow"]:
            from .overlay import Overlays

            self._overlays = Overlays(setup["cow"], setup["keep"])
        for number, link in enumerate(setup["covers"]):
            mounts.cover_link(link, layout.COVER % number)
        if setup["proxy"] or setup["forwards"]:
            from .forwarder import Forwarder

            self._forwarder = Forwarder(self._loop, setup)
        # Its namespace has no right to any of the above.
        (identity.exchange_with_root if image else identity.take)(*setup["user"])
        mounts.take_namespace()
        home = Home(setup["home"])
        if self._overlays:
            self._overlays.check_marks()
        elif setup["is_long_lived"]:
            from .wipe import Wiper

            self._context.wiper = Wiper(setup, home, image.uppers if image else [])
        mounts.fill_scratch(setup)
        home.link_programs()
        for upper in image.uppers if image else ():
            upper.note_ours()
        privileges.lock_down(setup)
        # Descriptors 1 and 2 are a log on the host, which a job could reopen and fill.
        null = posix.open("/dev/null", posix.O_RDWR)
        self._context.null = posix.open("/dev/null", posix.O_RDONLY)
        posix.dup2(null, 1, inheritable=False)
        posix.dup2(null, 2, inheritable=False)
        posix.close(null)
        posix.set_inheritable(0, False)

    def serve(self) -> "NoReturn":
        self._channel.send(messages.READY)
        self._loop.readers[0] = self._take_request
        self._loop.readers[self._children] = self._reap
        while True:
            self._loop.turn()

    def _take_request(self) -> None:
        request, descriptors = messages.receive_packet(self._channel)
        kind, _, argument = request.partition(b" ")
        if not request:
            # The launcher is gone. When PID 1 exits, the whole sandbox ends.
            posix._exit(0)
        elif kind == messages.JOB:
            self._context.jobs = [job for job in self._context.jobs if not job.done]
            self._context.jobs.append(Job(self._loop, descriptors, self._context))
        elif kind == messages.ACCEPT and self._forwarder:
            self._forwarder.accept_into(descriptors)
        elif kind == messages.RULES and self._forwarder:
            self._forwarder.change_rules(*marshal.loads(argument))
        elif kind == messages.LOOKUPS and self._forwarder:
            self._forwarder.report_lookups(descriptors)
        elif kind == messages.WORKSPACE and self._overlays:
            from . import workspace

            workspace.start(self._overlays, descriptors)
        elif kind == messages.PIN:
            mounts.pin(argument)
        elif kind == messages.LOCK:
            from .locks import Locks

            self._locks = self._locks or Locks()
            self._locks.hold(*marshal.loads(argument))
        elif kind == messages.END_JOBS:
            for job in self._context.jobs:
                job.may_end()
            members.Everyone().signal(signal.SIGKILL)
        elif kind == messages.DIAL:
            from .connections import dial

            port, *addresses = argument.split()
            if self._forwarder:
                self._forwarder.dial(int(port), addresses, descriptors)
            else:
                dial(self._loop, int(port), addresses, descriptors)

    def _reap(self) -> None:
        try:
            posix.read(self._children, 4096)
        except BlockingIOError:
            pass  # A job can reopen this pipe through /proc and drain it.
        while True:
            try:
                pid, status = posix.waitpid(-1, posix.WNOHANG | posix.WUNTRACED)
            except ChildProcessError:
                break
            if not pid:
                break
            if self._context.standby and pid == self._context.standby.pid:
                if posix.WIFSTOPPED(status):
                    self._context.standby.dismiss()
                else:
                    self._context.standby.close()
                self._context.standby = None
            for job in self._context.jobs:
                if job.pid == pid and not job.done:
                    job.reaped(status)
        for job in self._context.jobs:
            job.settle()


def main() -> "NoReturn":
    worker = Worker()
    worker.set_up()
    worker.serve()
