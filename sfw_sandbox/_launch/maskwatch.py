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

from .._model.errors import SandboxError, describe_failure, printable
from .._plan import gitindex, guards
from .._plan.hiding import Judge
from .._plan.masking import MOST_MASKS
from .._plan.view import EMPTY, REDACTED, View
from .._runsc import masks, spec
from .._sys import paths, system
from .._sys.cpython import Lock
from .._wire import layout, messages
from .._wire.signals import signal
from . import meter
from .brakes import Brakes
from .gofer import Gofer, OpenFiles
from .lookout import Lookout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._plan.plan import BootSpec
    from .._plan.view import Bind
    from .handle import Handle

# A network file system raises no event for another machine's edits.
_CHECK_SECONDS = 1.0
_SAVE_SECONDS, _BETWEEN_SAVES = 0.02, 0.25
_MOST_ROUNDS = 10
_GIT_SECONDS = 2.0
_RECENT_SECONDS = 2.0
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
        self._view = View()
        self._view.binds = {b.destination: b for b in boot.binds if not b.is_mask}
        self.masks = {bind.hides: bind for bind in boot.binds if bind.hides}
        # The file in the sandbox's root that masks each place.
        self._files = {b.destination: spec.mask_file(boot, b) for b in boot.binds if b.hides}
        self._stamps: dict[str, object] = {}
        # The inodes of suspects that were left as they are, and of those that the command made.
        self._harmless: dict[str, int] = {}
        self._own: dict[str, int] = {}
        self._arrivals: list[Bind] = []
        self._last_wait = 0.0
        self._lock = Lock()
        self._closing, self._busy = system.Flag(), system.Flag()
        self._is_aborted = False
        self._lookout: Lookout | None = None
        self._brakes = Brakes(0)
        self._task = system.Task(self._prepare)

    def _prepare(self) -> None:
        try:
            self._lookout = lookout = Lookout(self._boot.hiding, self._view)
        except OSError:
            if self.masks:
                raise SandboxError(_NO_WATCH) from None
            return
        self._follow_originals(lookout)
        judge = Judge(self._boot.hiding)
        self._arrivals = self._judged(lookout, lookout.survey(judge), judge)

    def start(self, handle: Handle, gofer: int, sentry: int) -> None:
        """When this returns, all is hidden that should be."""
        self._task.join()
        if self._task.error:
            raise self._task.error
        handle.gate = [self._busy.fd, self._busy.fd]
        if lookout := self._lookout:
            handle.gate[0] = lookout.tripwire.fd
            self._handle, self._sentry = handle, sentry
            self._gofer = Gofer(gofer, self._boot.python)
            self._brakes = Brakes(sentry)
            lookout.tripwire.signal_on_event(sentry, signal.SIGSTOP)
            self.masks |= {mask.hides: mask for mask in self._arrivals}
            self.catch_up()
            self._task = system.Task(lambda: self._watch(lookout))

    def _watch(self, lookout: Lookout) -> None:
        waited = (lookout.tripwire.fd, lookout.bell.fd, self._closing.fd, self._handle.sentry)
        pause = 0.016
        while True:
            ready = system.poll(dict.fromkeys(waited, select.POLLIN), pause)
            if self._closing.is_set or self._handle.sentry in ready:
                return
            # The kernel wakes us before it sends the stop, which can so come after our thaw.
            is_late = pause < _CHECK_SECONDS and meter.is_stopped(self._sentry)
            pause = 0.001 if lookout.tripwire.fd in ready else min(2 * pause, _CHECK_SECONDS)
            if ready or is_late or pause > 0.05:
                self.catch_up(is_frozen=is_late)

    def catch_up(self, *, is_frozen: bool = False) -> None:
        """Deal with all that the host has done so far, and let the sandbox go on."""
        if not (lookout := self._lookout):
            return
        with self._lock:
            self._is_frozen = is_frozen
            try:
                # A thaw cancels the stop of any change that has come meanwhile.
                for _ in range(_MOST_ROUNDS):
                    self._deal_with_changes(lookout)
                    self._brakes.set(self._homes())
                    if not system.readable(lookout.tripwire.fd):
                        break
            except Exception as error:
                self._abort(describe_failure(error))
            if not self._is_aborted:
                self._busy.clear()
            if self._is_frozen:
                self._handle.thaw_unless_suspended()

    def _abort(self, reason: str) -> None:
        self._busy.set()
        self._is_aborted = True
        if self._handle.is_alive():
            self._handle.abort(reason)

    def _freeze(self) -> None:
        self._busy.set()
        self._is_frozen = True
        self._handle.signal(signal.SIGSTOP)

    def _deal_with_changes(self, lookout: Lookout) -> None:
        changed = []
        if system.readable(lookout.tripwire.fd):
            self._freeze()
            changed = lookout.tripwire.changed_paths()
            if self._may_be_a_save(lookout, changed):
                system.readable(lookout.tripwire.fd, _SAVE_SECONDS)
                changed += lookout.tripwire.changed_paths()
        changed += lookout.bell.changed_paths()
        in_sight = set(self._harmless.values())  # An editor renames such a file to a backup.
        judge = Judge(self._boot.hiding)
        arrivals = self._judged(lookout, lookout.suspects_among(changed, judge), judge)
        if arrivals := self._not_made_inside(lookout, arrivals):
            self._freeze()
            if _wait_for_git(arrivals):
                judge = Judge(self._boot.hiding)
                arrivals = self._judged(lookout, [mask.hides for mask in arrivals], judge)
            self.masks |= {mask.hides: mask for mask in arrivals}
        if len(self.masks) > 2 * MOST_MASKS:
            raise SandboxError("too many secrets came to the project; --hide their directory")
        # The host may be saving again already.
        for _ in range(_MOST_ROUNDS):
            self._follow_originals(lookout)
            if not (exposed := self._exposed()):
                return
            self._freeze()
            self._cover(exposed, in_sight)
        raise SandboxError(f"cannot keep {printable(min(exposed))} hidden; run the command again")

    def _homes(self) -> list[str]:
        """The directories that hold hidden files, the project's own and the nearest first."""
        hidden = sorted(self.masks.values(), key=lambda m: (not m.is_found, m.hides.count("/")))
        return list(dict.fromkeys(os.path.dirname(mask.hides) for mask in hidden))

    def _may_be_a_save(self, lookout: Lookout, changed: list[str]) -> bool:
        """An editor moves the old file away, or writes the new one beside it under another name."""
        if any(path in self.masks and not os.path.lexists(path) for path in changed):
            return True
        homes = [home for home in self._homes() if not lookout.is_writable(home)]
        now = time.monotonic()
        if now - self._last_wait < _BETWEEN_SAVES or not any(
            os.path.dirname(path) in homes and path not in self.masks and os.path.isfile(path)
            for path in changed
        ):
            return False
        self._last_wait = now
        return True

    def _judged(self, lookout: Lookout, suspects: list[str], judge: Judge) -> list[Bind]:
        found = dict(self.masks)
        for path in dict.fromkeys(suspects):
            if (path in found and not os.path.islink(path)) or self._is_below(path, found):
                continue
            lookout.watch_content(path)
            mask = judge.mask_for(path)
            if mask is None:
                self._harmless[path] = _inode(path)
            else:
                found.setdefault(mask.hides, mask)
        return [mask for path, mask in found.items() if path not in self.masks]

    def _is_below(self, path: str, hidden: dict[str, Bind]) -> bool:
        """Whether it is in a hidden directory, with no mount that shows it all the same."""
        above = next((top for top in paths.ancestors(path) if top in hidden), None)
        sources = (bind.source for bind in self._view.binds.values() if bind.source)
        return bool(above) and not any(
            paths.within(path, source) and paths.within(source, above or "") for source in sources
        )

    def _not_made_inside(self, lookout: Lookout, arrivals: list[Bind]) -> list[Bind]:
        """What the command itself writes is no secret from it."""
        self._own = {path: inode for path, inode in self._own.items() if _inode(path) == inode}
        opened, others = None, []
        for mask in arrivals:
            path = mask.hides
            if lookout.is_writable(path) and path not in self._own:
                opened = opened or OpenFiles(self._sentry)
                if _is_made_inside(path, opened, self._harmless.get(path)):
                    self._own[path] = _inode(path)
            if path not in self._own:
                others.append(mask)
        return others

    def _follow_originals(self, lookout: Lookout) -> None:
        for path in [path for path in self.masks if self._stamps.get(path, 0) != _stamp(path)]:
            self._stamps[path] = _stamp(path)
            if not lookout.watch_hidden(path):
                raise SandboxError(_NO_WATCH)
            mask = self.masks[path]
            for place in self._places(mask) if mask.form != EMPTY else ():
                if place in self._files:
                    masks.refresh(self._root + self._files[place], mask)

    def _places(self, mask: Bind) -> list[str]:
        is_asked_for = self._boot.hiding.asks_for(mask)
        return guards.places_to_mask(self._view, mask.hides, unless_named=not is_asked_for)

    def _exposed(self) -> dict[str, Bind]:
        found = {}
        for mask in self.masks.values():
            for place in self._places(mask):
                status, file = self._gofer.status(place), self._files.get(place)
                if not (status and _can_be_read(status)):
                    continue
                if not (file and os.path.samestat(status, os.lstat(self._root + file))):
                    found[place] = mask
        return found

    def _cover(self, exposed: dict[str, Bind], in_sight: set[int]) -> None:
        found = {place: status for place in exposed if (status := self._gofer.status(place))}
        for place, status in found.items():
            mask = exposed[place]
            is_directory, file = status.st_mode >> 12 == 0o04, self._files.get(place)
            if not file or os.path.isdir(self._root + file) != is_directory:
                self._files[place] = file = layout.MASK % os.urandom(6).hex()
                masks.make(self._root + file, mask.replace(is_directory=is_directory))
        self._gofer.mount({place: self._files[place] for place in found})
        opened = OpenFiles(self._sentry)
        for place, status in found.items():
            if status.st_ino not in in_sight and self._was_read(exposed[place], status, opened):
                self._abort(
                    f"the command opened {printable(exposed[place].hides)} just as the host saved "
                    "it, and was ended; if you do not trust it, change the secrets in that file"
                )
            if (bind := self._view.covering(place)) and bind.writable:
                # A mount in the gofer alone would not keep the command from replacing the file.
                self._handle.request(messages.PIN + b" " + os.fsencode(place), [])

    def _was_read(self, mask: Bind, status: os.stat_result, opened: OpenFiles) -> bool:
        """An old file was in plain sight before, and may have been opened at any time."""
        if mask.form not in (EMPTY, REDACTED) or not opened.has_opened(status):
            return False
        # A mask moves along when the host renames its file.
        ours = [_inode(self._root + file) for file in self._files.values()]
        return status.st_ino not in ours and _is_recent(status)

    def stop(self) -> None:
        """The sandbox is being killed. Closing the watches takes a while, so do it meanwhile."""
        self._closing.set()
        watching = self._task

        def finish() -> None:
            watching.join()
            with self._lock:
                lookout, self._lookout = self._lookout, None
            if lookout:
                self._brakes.close()
                lookout.close()

        self._task = system.Task(finish)

    def close(self) -> None:
        self._task.join(5)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _inode(path: str) -> int:
    status = _status(path)
    return status.st_ino if status else 0


def _stamp(path: str) -> object:
    status = _status(path)
    return status and (status.st_ino, status.st_ctime_ns, status.st_size)


def _can_be_read(status: os.stat_result) -> bool:
    """gVisor opens no pipe or device of the host's, and a symlink's target is judged by itself."""
    return status.st_mode >> 12 in (0o04, 0o10)


def _is_recent(status: os.stat_result) -> bool:
    return time.time() - status.st_mtime < _RECENT_SECONDS


def _is_made_inside(path: str, opened: OpenFiles, harmless_inode: int | None) -> bool:
    if not (status := _status(path)):
        return False
    was_moved_here = status.st_ino != harmless_inode and not _is_recent(status)
    if was_moved_here or os.path.isdir(path):
        return opened.has_seen(status)
    return opened.has_written(status)


def _wait_for_git(arrivals: list[Bind]) -> bool:
    """A checkout writes its index last, and until then its files seem untracked."""
    worktrees = {gitindex.worktree_of(mask.hides) for mask in arrivals if mask.is_found}
    locks = [gitindex.git_directory(top) + "/index.lock" for top in worktrees if top]
    deadline = time.monotonic() + _GIT_SECONDS
    while any(map(os.path.exists, locks)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return bool(locks)
