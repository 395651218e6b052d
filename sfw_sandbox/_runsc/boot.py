"""Booting a sandbox and tearing it down."""

from __future__ import annotations

import marshal
import os
import select
import time

from .._config.errors import SandboxError, SetupError, describe, printable
from .._fs import state
from .._fs.mounts import USER
from .._sys import forking, host, system
from .._sys.cpython import sockets
from .._sys.host import identity
from .._sys.system import ExitStack
from .._wire import messages
from .._wire.signals import signal
from . import bundle, meter, spec
from .command import RunscCommand
from .gofer import Gofer
from .handle import Handle
from .mounter import Mounter
from .plan import BootSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .handle import Sink
    from .maskwatch import MaskWatcher

BOOT_SECONDS = 30.0
_TEARDOWN_SECONDS = 10.0
# The latest build that is known to need `Gofer.seal`. Every build is checked for the need.
_UNSEALED_UNTIL = 20240729


class BootError(SetupError):
    """The sandbox did not start."""


class NamespaceError(BootError):
    """This machine forbids user namespaces, so no build of runsc would do better."""


def _is_gofer(pid: int) -> bool:
    return host.read_text(f"/proc/{pid}/cmdline", 64).startswith("runsc-gofer")


class RunscProcess:
    """Owns one sandbox. Making it starts the boot; `ready` waits for that to finish.

    `listen` is given the bundle's directory, in which it must await the events of a trace. `hold`
    keeps its image in the store, and is closed with it.
    """

    def __init__(
        self,
        boot: BootSpec,
        listen: Callable[[BootSpec, str], Sink] | None = None,
        hold: forking.FileLock | None = None,
        *,
        verbose: bool = False,
    ) -> None:
        self._listen = listen
        self.id = host.new_id()
        self.boot = boot
        self._verbose = verbose
        self._deadline = time.monotonic() + BOOT_SECONDS
        self._bundle: bundle.Bundle | None = None
        self._handle: Handle | None = None
        self._channel: sockets.socket | None = None
        self._lifeline: int | None = None
        self._pid = 0
        self._sink: Sink | None = None
        self._masks: MaskWatcher | None = None
        self._mounter: Mounter | None = None
        # What serves runsc from our side for as long as it runs.
        self._helpers = ExitStack()
        if hold:
            self._helpers.callback(hold.close)
        try:
            self._start()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise BootError(
                    f"cannot start the sandbox ({describe(error)})",
                    f"check the space and rights in {state.path()}",
                ) from None
            raise

    def _start(self) -> None:
        self._bundle = bundle.Bundle(self.id)
        command = RunscCommand(self.boot)
        self._bundle.fill(self.boot, command)
        if self._listen:
            self._sink = self._listen(self.boot, self._bundle.directory)
            self._helpers.callback(self._sink.close)
        words = command.words(self._bundle.directory, self.id, verbose=self._verbose)
        self._channel, inner = forking.private_socket_pair(sockets.SOCK_SEQPACKET)
        log = self._bundle.directory + "/output"
        try:
            allows_setgid = self._guard_modes(lambda: self._spawn(words, inner.fileno(), log))
        finally:
            inner.close()
        setup = spec.worker_setup(self.boot, allows_setgid=allows_setgid)
        try:
            messages.send_packet(self._channel, marshal.dumps(setup))  # type: ignore[arg-type]
        except (BrokenPipeError, ConnectionResetError):
            return  # runsc has failed already, and `ready` will say why.
        if self.boot.runsc.is_no_later_than(_UNSEALED_UNTIL):
            # Started now, it is ready by the time that the sandbox is.
            self._mounter = Mounter(self.boot.process.python)
            self._helpers.callback(self._mounter.close)
        if self.boot.guards.hiding.is_watched:
            from .maskwatch import MaskWatcher

            self._masks = MaskWatcher(self.boot, self._bundle.root)
            self._helpers.callback(self._masks.close)

    def _guard_modes(self, spawn: Callable[[], None]) -> bool:
        """Call `spawn`, and say whether the worker may let setgid modes through."""
        reaches_host = any(bind.writable for bind in self.boot.binds())
        judges_setgid = self.boot.guards.has_setgid and reaches_host
        if not (judges_setgid or self.boot.image):
            spawn()
            return self.boot.guards.has_setgid
        from .hostfilter import HostFilter

        filters = HostFilter()
        self._helpers.callback(filters.close)
        return filters.guard(spawn, judges_setgid=judges_setgid, has_root=bool(self.boot.image))

    def _spawn(self, command: list[str], channel: int, log: str) -> None:
        """Start runsc so that it cannot outlive this process.

        A parent-death signal would follow the spawning thread, and needs code between fork and
        exec. Instead runsc holds the reading end of a pipe that is set to send it SIGKILL on any
        activity. The only activity there can be is our end closing. runsc's own children then die
        of their parent-death signals.
        """
        watched, self._lifeline = forking.private_pipe()
        try:
            self._pid = system.spawn(command, {}, channel, log, watched)
            system.signal_on_activity(watched, self._pid, signal.SIGKILL)
        finally:
            os.close(watched)

    def ready(self, cancel: system.Flag | None) -> Handle:
        """Wait for the worker's word, the only proof of a start that runsc allows."""
        if self._handle:
            return self._handle
        assert self._channel and self._bundle
        bundle.sweep()
        try:
            word = self._next_word(self._channel, cancel)
            if word == messages.MOUNT_IMAGE and self.boot.image:
                self._mount_image(self._bundle.directory, self.boot.image.path)
                self._channel.send(messages.MOUNT_IMAGE)
                word = self._next_word(self._channel, cancel)
            if word == messages.READY:
                self._handle = self._take_hold(self._channel, self._bundle.directory)
                return self._handle
        except (OSError, ValueError):
            pass
        raise self._diagnose(self._bundle.directory)

    def _mount_image(self, directory: str, path: str) -> None:
        from . import imagemount

        if complaint := imagemount.mount(directory, self.id, path, BOOT_SECONDS):
            raise BootError(
                f"runsc cannot mount the image ({printable(complaint)})",
                "remove it with `sfw-sandbox image rm`, and get it again",
            )

    def _next_word(self, channel: sockets.socket, cancel: system.Flag | None) -> bytes:
        waited = [channel.fileno(), *([cancel.fd] if cancel else [])]
        if not system.poll(dict.fromkeys(waited, select.POLLIN), self._deadline - time.monotonic()):
            raise BootError(
                f"the sandbox did not boot within {BOOT_SECONDS:g}s",
                "try again under less load, or run `sfw-sandbox doctor`",
            )
        if cancel and cancel.is_set:
            raise SandboxError("cancelled while the sandbox booted")
        return channel.recv(64)

    def _diagnose(self, directory: str) -> BootError:
        from . import diagnosis

        cause = diagnosis.logged_cause(directory)
        if diagnosis.is_vague(cause) and not self._verbose:
            # The gofer's errors only reach the debug log, which is too slow and too easily
            # filled to keep always. So the boot is repeated with it; no command is run.
            again = RunscProcess(self.boot, self._listen, verbose=True)
            try:
                again.ready(None)
            except BootError as error:
                return error
            finally:
                again.close()
        runsc = self.boot.runsc.path
        kind = NamespaceError if diagnosis.lacks_namespaces(cause, runsc) else BootError
        return kind(*diagnosis.explain(cause, runsc))

    def _take_hold(self, channel: sockets.socket, directory: str) -> Handle:
        pid = int(host.read_text(directory + "/pid"))
        sentry = system.open_pidfd(pid)
        gauge = meter.Meter(self._pid, meter.open_memory_files(pid, f"{directory}/{spec.LAYER}"))
        handle = Handle(self.id, self.boot, channel, sentry, gauge)
        handle.sink = self._sink
        processes = gauge.processes()
        # Checked after the pidfd was opened, this also proves that the pid was not reused.
        if pid not in processes or not handle.is_alive():
            handle.close()
            raise BootError(
                "cannot find the sandbox's processes, so its limits would not hold",
                "check that /proc is mounted and readable",
            )
        gofers = list(filter(_is_gofer, processes))
        if gofers and (swapped := self._swapped_source(gofers[0])):
            handle.close()
            raise BootError(f"{swapped} was replaced while the sandbox booted", "try again")
        if gofers and not self._seal(gofers[0]):
            handle.close()
            raise BootError(
                "cannot make the sandbox's mounts read-only on the host",
                "run `sfw-sandbox setup --source upstream --force` for a newer runsc",
            )
        if gofers:
            self._end_with(gofers[0], pid)
        if self._masks:
            self._handle, handle.masks = handle, self._masks
            if not gofers:
                raise BootError("cannot find this runsc's gofer", "run `sfw-sandbox setup --force`")
            self._masks.start(handle, gofers[0], pid)
            if reason := handle.reason_for_abort():
                raise SandboxError(reason)
        return handle

    def _seal(self, gofer: int) -> bool:
        boot = self.boot
        workers = boot.image.workers_mounts if boot.image else ()
        places = {mount.destination: False for mount in workers}
        places |= {boot.stage + mount.destination: mount.writable for mount in boot.mounts}
        return Gofer(gofer, boot.process.python, boot.stage).seal(places, self._mounter)

    def _swapped_source(self, gofer: int) -> str | None:
        """runsc mounts by path, so look at what it really mounted, in the gofer's own root."""
        for bind in self.boot.binds():
            if bind.origin == USER:
                mounted = identity(f"/proc/{gofer}/root{self.boot.stage}{bind.destination}")
                if (mounted or identity(bind.source)) != self.boot.stamp.identities[bind.source]:
                    return bind.source
        return None

    def _end_with(self, gofer: int, sentry: int) -> None:
        """runsc means to end a sandbox whose gofer has died, but now and then hangs instead."""
        watched, victim = system.open_pidfd(gofer), system.open_pidfd(sentry)

        def watch() -> None:
            system.readable(watched, None)
            system.signal_pidfd(victim, signal.SIGKILL)
            os.close(watched)
            os.close(victim)

        task = system.Task(watch)
        self._helpers.callback(lambda: task.join(1))

    def close(self) -> None:
        """Kill everything, and return when it has gone."""
        pidfds = self._open_processes()
        if self._lifeline is not None:
            os.close(self._lifeline)
            self._lifeline = None
        for pidfd in pidfds:
            system.signal_pidfd(pidfd, signal.SIGKILL)
        if self._masks:
            self._masks.stop()
        if self._bundle and self._handle:
            self._bundle.empty()  # While they die: after the boot, nothing writes there.
        deadline = time.monotonic() + _TEARDOWN_SECONDS
        for pidfd in pidfds:
            system.readable(pidfd, deadline - time.monotonic())
            os.close(pidfd)
        self._reap()
        self._helpers.close()
        if self._handle:
            self._handle.close()
        if self._channel:
            self._channel.close()
        if self._bundle:
            self._bundle.remove()
            self._bundle = None

    def _open_processes(self) -> list[int]:
        """Pidfds for all of the sandbox, each checked to be ours after it was opened."""
        if not self._pid or not self._is_child():
            return []
        gauge = self._handle.meter if self._handle else meter.Meter(self._pid, [])
        opened = {}
        for pid in gauge.processes():
            try:
                opened[pid] = system.open_pidfd(pid)
            except OSError:
                continue
        for pid in opened.keys() - gauge.processes():
            os.close(opened.pop(pid))
        return list(opened.values())

    def _is_child(self) -> bool:
        """False in a caller that ignores SIGCHLD or reaps every child, once runsc has exited."""
        try:
            os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return True

    def _reap(self) -> None:
        pid, self._pid = self._pid, 0
        try:
            if pid and os.waitpid(pid, os.WNOHANG)[0] == 0:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        except ChildProcessError:
            return
