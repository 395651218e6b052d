"""Keeping secrets hidden while the host changes them.

A mask is a mount, and the kernel drops it when the host replaces the file below, as an editor does
to save. Telling gVisor not to follow the host would prevent that, but it would show stale files and
write over newer ones. So such a change freezes the sandbox, and the file is masked again in the
gofer's own mount namespace.

A command that polls can be quicker than the freeze. So from the instant of the change, the handle
lets no output or traffic out; and if the file turns out to have been opened, the run is ended.
"""

from __future__ import annotations

import os
import select
import time

from .._config.errors import SandboxError, describe_failure, printable
from .._fs import gitindex, guards, hiddengit
from .._fs.hiding import Judge
from .._fs.masking import MOST_MASKS
from .._fs.masks import EMPTY, Mask
from .._fs.view import View
from .._sys import host, paths, system
from .._sys.cpython import Lock
from .._wire import layout, messages
from .._wire.signals import signal
from . import meter, spec
from .brakes import Brakes
from .gofer import Gofer, OpenFiles
from .lookout import InSight, Lookout
from .moves import Moves

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from .handle import Handle
    from .plan import BootSpec

# A network file system raises no event for another machine's edits.
_CHECK_SECONDS = 1.0
_SAVE_SECONDS, _BETWEEN_SAVES = 0.02, 0.25
_MOST_ROUNDS = 10
_GIT_SECONDS = _STOP_SECONDS = 2.0
_NO_WATCH = (
    "cannot watch the hidden files, so they would not stay hidden; end some programs that watch "
    "files, or raise the sysctls fs.inotify.max_user_instances and fs.inotify.max_user_watches"
)


class MaskWatcher:
    """Made as the boot begins, so that its look at the host takes none of the user's time.

    masks: those in force, by the path on the host.
    """

    def __init__(self, boot: BootSpec, root: str) -> None:
        self._boot = boot
        self._root = root
        self._view = View(mount for mount in boot.mounts if not isinstance(mount, Mask))
        self.masks = {mask.hides: mask for mask in boot.masks()}
        self._from_boot = set(self.masks)
        # The file in the sandbox's root that masks each place, and the inodes of all such files.
        own = spec.own_paths(boot)
        self._files = {mask.destination: own[mask.destination] for mask in boot.masks()}
        self._our_inodes = {os.lstat(root + file)[1:3] for file in self._files.values()}
        self._stamps: dict[str, object] = {}
        self._arrivals: list[Mask] = []
        self._to_pin: list[str] = []
        self._last_wait = 0.0
        self._lock = Lock()
        self._closing, self._busy = system.Flag(), system.Flag()
        self._is_aborted = self._is_closed = False
        self._lookout = Lookout(boot.guards.hiding, self._view)
        self._in_sight = InSight(self._lookout)
        self._moves = Moves()
        self._brakes = Brakes(0)
        self._task = system.Task(self._prepare)

    def _prepare(self) -> None:
        self._follow_originals()
        judge = Judge(self._boot.guards.hiding)
        self._arrivals = self._judged(self._lookout.survey(judge), judge)

    def start(self, handle: Handle, gofer: int, sentry: int) -> None:
        """When this returns, all is hidden that should be."""
        self._task.join()
        if self._task.error:
            raise self._task.error
        handle.gate = [self._lookout.tripwire.fd, self._busy.fd]
        self._handle, self._sentry = handle, sentry
        self._gofer = Gofer(gofer, self._boot.process.python, self._boot.stage)
        self._brakes = Brakes(sentry)
        system.signal_on_activity(self._lookout.tripwire.fd, sentry, signal.SIGSTOP)
        self._add(self._arrivals)
        self.catch_up(is_before_job=False)
        self._task = system.Task(self._watch)

    def _watch(self) -> None:
        tripwire = self._lookout.tripwire.fd
        waited = (tripwire, self._lookout.bell.fd, self._closing.fd, self._handle.sentry)
        pause = 0.016
        while True:
            ready = system.poll(dict.fromkeys(waited, select.POLLIN), pause)
            if self._closing.is_set or self._handle.sentry in ready:
                return
            # The kernel wakes us before it sends the stop, which can so come after our thaw.
            is_late = pause < _CHECK_SECONDS and meter.is_stopped(self._sentry)
            pause = 0.001 if tripwire in ready else min(2 * pause, _CHECK_SECONDS)
            if ready or is_late or pause > 0.05:
                self.catch_up(is_before_job=False, is_frozen=is_late)

    def catch_up(self, *, is_before_job: bool = True, is_frozen: bool = False) -> None:
        """Deal with all that the host has done so far, and let the sandbox go on."""
        with self._lock:
            if self._is_closed:
                return
            self._is_frozen = is_frozen
            try:
                # A thaw cancels the stop of any change that has come meanwhile.
                for _ in range(_MOST_ROUNDS):
                    self._deal_with_changes(is_before_job)
                    self._brakes.set(self._homes())
                    if not system.readable(self._lookout.tripwire.fd):
                        break
            except Exception as error:
                self._abort(describe_failure(error))
            if not self._is_aborted:
                self._busy.clear()
            if self._is_frozen:
                self._handle.thaw_unless_suspended()
            self._pin()

    def _pin(self) -> None:
        """Only once it has thawed does the worker make room for many requests."""
        try:
            while self._to_pin:
                self._handle.request(messages.PIN + b" " + os.fsencode(self._to_pin[-1]), [])
                self._to_pin.pop()
        except OSError:
            return  # It has ended, or is suspended and gets the rest later.

    def _abort(self, reason: str) -> None:
        self._busy.set()
        self._is_aborted = True
        if self._handle.is_alive():
            self._handle.abort(reason)

    def _freeze(self) -> None:
        self._busy.set()
        self._is_frozen = True
        self._handle.signal(signal.SIGSTOP)
        meter.wait_until_still(self._sentry, _STOP_SECONDS)

    def _deal_with_changes(self, is_urgent: bool) -> None:
        lookout, changed = self._lookout, []
        if system.readable(lookout.tripwire.fd):
            self._freeze()
            changed = lookout.tripped()
            if self._may_be_a_save(changed):
                system.readable(lookout.tripwire.fd, _SAVE_SECONDS)
                changed += lookout.tripped()
        changed += lookout.rung()
        moved = self._moves.moved()
        self._drop_gone(moved)
        self._add(list(moved.values()))
        judge = Judge(self._boot.guards.hiding)
        suspects = lookout.suspects_among(changed, judge, is_urgent=is_urgent)
        if any(lookout.counts_readers(path) for path in suspects if path not in self.masks):
            self._freeze()
            changed += (late := lookout.rung())
            suspects += lookout.suspects_among(late, judge, is_urgent=False)
        if arrivals := self._unknown_inside(self._judged(suspects, judge)):
            self._freeze()
            if _wait_for_git(arrivals):
                names = [mask.known_as or mask.hides for mask in arrivals]
                arrivals = self._judged(names, Judge(self._boot.guards.hiding))
            self._add(arrivals)
        self._cover_all(changed)
        self._moves.follow(
            [m for m in self.masks.values() if m.is_found and lookout.is_writable(m.hides)]
        )
        self._in_sight.forget_gone(set(changed))
        lookout.forget_events()

    def _add(self, arrivals: list[Mask]) -> None:
        if not arrivals:
            return
        self.masks |= {mask.hides: mask for mask in arrivals}
        if len(self.masks) > 2 * MOST_MASKS:
            raise SandboxError("too many secrets came to the project; --hide their directory")
        hidden = [mask for mask in self.masks.values() if mask.keeps_out]
        is_copied = bool(self._boot.workspace)
        for mask in hiddengit.for_running_sandbox(self._view, hidden, is_copied=is_copied):
            if self.masks.get(mask.hides, mask).form == mask.form:
                self.masks[mask.hides] = mask
                self._stamps.pop(mask.hides, None)

    def _drop_gone(self, moved: Collection[str]) -> None:
        """A file that comes to such a path is judged afresh, and may be the command's own."""
        # Copy-on-write goes on showing the masks that it began with, and `apply` must know of them.
        kept = self._from_boot if self._boot.workspace else ()
        for path, mask in list(self.masks.items()):
            has_telling_name = mask.keeps_out and not mask.known_as
            if (has_telling_name or path in moved) and path not in kept and host.is_gone(path):
                for place in self._places(mask):
                    self._files.pop(place, None)
                self._stamps.pop(path, None)
                del self.masks[path]

    def _homes(self) -> list[str]:
        """The directories that hold hidden files, the project's own and the nearest first."""
        hidden = sorted(self.masks.values(), key=lambda m: (not m.is_found, m.hides.count("/")))
        return list(dict.fromkeys(os.path.dirname(mask.hides) for mask in hidden))

    def _may_be_a_save(self, changed: list[str]) -> bool:
        """An editor moves the old file away, or writes the new one beside it under another name."""
        if any(path in self.masks and not os.path.lexists(path) for path in changed):
            return True
        homes = [home for home in self._homes() if not self._lookout.is_writable(home)]
        now = time.monotonic()
        if now - self._last_wait < _BETWEEN_SAVES or not any(
            os.path.dirname(path) in homes and path not in self.masks and os.path.isfile(path)
            for path in changed
        ):
            return False
        self._last_wait = now
        return True

    def _judged(self, suspects: list[str], judge: Judge) -> list[Mask]:
        found = dict(self.masks)
        for path in dict.fromkeys(suspects):
            if (path in found and not os.path.islink(path)) or self._is_below(path, found):
                continue
            self._lookout.watch_content(path)
            status = host.status(path)  # First, so that it is never newer than what was judged.
            if mask := judge.mask_for(path):
                found.setdefault(mask.hides, mask)
            elif status:
                self._in_sight.add(path, status)
        return [mask for path, mask in found.items() if path not in self.masks]

    def _is_below(self, path: str, hidden: dict[str, Mask]) -> bool:
        """Whether it is in a hidden directory, with no mount that shows it all the same."""
        above = next((top for top in paths.ancestors(path) if top in hidden), None)
        sources = (bind.source for bind in self._view.binds())
        return bool(above) and not any(
            paths.within(path, source) and paths.within(source, above or "") for source in sources
        )

    def _unknown_inside(self, arrivals: list[Mask]) -> list[Mask]:
        """What the command itself writes is no secret from it."""
        if not any(self._lookout.is_writable(mask.hides) for mask in arrivals):
            return arrivals
        self._freeze()
        opened = OpenFiles(self._sentry)
        return [
            mask
            for mask in arrivals
            if not self._lookout.is_writable(mask.hides)
            or not self._in_sight.is_known_content(mask.hides, opened)
        ]

    def _follow_originals(self) -> None:
        for path in [path for path in self.masks if self._stamps.get(path, 0) != _stamp(path)]:
            self._stamps[path] = _stamp(path)
            if not self._lookout.watch_hidden(path):
                raise SandboxError(_NO_WATCH)
            mask = self.masks[path]
            for place in self._places(mask) if mask.form != EMPTY else ():
                if place in self._files:
                    mask.refresh(self._root + self._files[place])

    def _places(self, mask: Mask) -> list[str]:
        is_asked_for = self._boot.guards.hiding.asks_for(mask)
        return guards.places_to_mask(self._view, mask.hides, unless_named=not is_asked_for)

    def _cover_all(self, changed: list[str]) -> None:
        # The host may be saving again already.
        for _ in range(_MOST_ROUNDS):
            self._follow_originals()
            if not (exposed := self._exposed(changed)):
                return
            self._freeze()
            self._cover(exposed)
        raise _cannot_hide(min(exposed))

    def _exposed(self, changed: list[str]) -> dict[str, tuple[Mask, os.stat_result]]:
        found = {}
        for mask in self.masks.values():
            for place in self._places(mask):
                try:
                    status, file = self._gofer.status(place), self._files.get(place)
                except PermissionError:
                    # Its mask stands unless it was replaced, and then no new one can be put there.
                    if mask.hides in changed:
                        raise _cannot_hide(place) from None
                    continue
                if not (status and _can_be_read(status)):
                    continue
                is_masked = file and os.path.samestat(status, os.lstat(self._root + file))
                if not (is_masked or host.is_gone(mask.hides)):
                    found[place] = mask, status
        return found

    def _cover(self, exposed: dict[str, tuple[Mask, os.stat_result]]) -> None:
        for place, (mask, status) in exposed.items():
            is_directory, file = status.st_mode >> 12 == 0o04, self._files.get(place)
            if not file or os.path.isdir(self._root + file) != is_directory:
                self._files[place] = file = layout.MASK % os.urandom(6).hex()
                mask.replace(is_directory=is_directory).make(self._root + file)
                self._our_inodes.add(os.lstat(self._root + file)[1:3])
        self._gofer.mount({place: self._files[place] for place in exposed})
        opened = OpenFiles(self._sentry)
        for place, (mask, status) in exposed.items():
            if self._was_read(mask, status, opened):
                self._abort(
                    f"the command opened {printable(mask.hides)} just as the host saved "
                    "it, and was ended; if you do not trust it, change the secrets in that file"
                )
            if self._view.is_writable(place):
                # A mount in the gofer alone would not keep the command from replacing the file.
                self._to_pin.append(place)

    def _was_read(self, mask: Mask, status: os.stat_result, opened: OpenFiles) -> bool:
        # A mask moves along when the host renames its file.
        if not mask.keeps_out or status[1:3] in self._our_inodes:
            return False
        return opened.has_opened(status) and self._in_sight.is_newly_exposed(mask.hides, status)

    def stop(self) -> None:
        """The sandbox is being killed. Closing the watches takes a while, so do it meanwhile."""
        self._closing.set()
        watching = self._task

        def finish() -> None:
            watching.join()
            with self._lock:
                was_closed, self._is_closed = self._is_closed, True
            if not was_closed:
                self._brakes.close()
                self._lookout.close()
                self._moves.close()

        self._task = system.Task(finish)

    def close(self) -> None:
        self._task.join(5)


def _cannot_hide(place: str) -> SandboxError:
    return SandboxError(f"cannot keep {printable(place)} hidden; run the command again")


def _stamp(path: str) -> object:
    status = host.status(path)
    return status and (status.st_ino, status.st_ctime_ns, status.st_size)


def _can_be_read(status: os.stat_result) -> bool:
    """gVisor opens no pipe or device of the host's, and a symlink's target is judged by itself."""
    return status.st_mode >> 12 in (0o04, 0o10)


def _wait_for_git(arrivals: list[Mask]) -> bool:
    """A checkout writes its index last, and until then its files seem untracked."""
    worktrees = {gitindex.worktree_of(mask.hides) for mask in arrivals if mask.is_found}
    locks = [gitindex.git_directory(top) + "/index.lock" for top in worktrees if top]
    deadline = time.monotonic() + _GIT_SECONDS
    while any(map(os.path.exists, locks)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return bool(locks)
