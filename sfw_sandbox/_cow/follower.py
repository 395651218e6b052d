"""Keeping the workspace as the host is now, under the sandbox's own changes.

For each path that the host has changed, the worker says whether jobs see it so already. Most often
they do, through the lower layer. Otherwise it is given the host's version.
"""

import errno
import heapq
import os
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from .._config.errors import printable
from .._fs.gitindex import Index, git_directory
from .._runsc.handle import Handle
from .._runsc.plan import Workspace
from .._sys import system
from . import merging
from .baseline import Baseline, HostChanges
from .blobs import Blobs, Chunks
from .changeset import GIT_INDEX, Change, essence, is_directory
from .indexmarks import IndexMarks
from .journal import Contents
from .link import Link, Order, file_orders
from .lookout import IN_PLACE, RELISTED, REPLACED, Lookout
from .seen import Seen, Staleness, Status, stamp
from .veil import Veil
from .warmer import Warmer
from .work import Work

_AT_ONCE = 500
# A path that comes up this often with no news from the host will never come right.
_MOST_ROUNDS = 250
# Beyond these, a file is not copied merely to raise an event.
_LARGEST_FOR_EVENT, _MOST_FOR_EVENTS = 8 << 20, 10_000
_LARGEST_SUSPECT = 64 << 20


def _facts(status: Status) -> tuple[int, ...] | None:
    return status and (status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Follower:
    """busy: paths that either side was writing just then, to be tried again after a save.
    failed: those that could not be brought in, each with its errno.
    veiled: those that a mask hides, perhaps since before they had that name.
    """

    def __init__(
        self, handle: Handle, link: Link, baseline: Baseline, work: Work, blobs: Blobs
    ) -> None:
        assert handle.boot.workspace
        self._workspace: Workspace = handle.boot.workspace
        self._link = link
        self._baseline = baseline
        self._tree = baseline.tree.copy()
        self._work = work
        self._blobs = blobs
        self._marks = IndexMarks(self._workspace, handle.boot.masks())
        self._veil = Veil(handle, self._workspace)
        self._seen = Seen(handle.meter)
        self.lookout = Lookout(self._workspace, baseline, self._seen, self._veil.is_closed)
        # Paths that wait for the sandbox's own changes to go, and those that were sent masked.
        self._blocked: set[str] = set()
        self._masked: set[str] = set()
        self._rounds = Counter[str]()
        self.warmer = Warmer(handle, link, self._tree, self.lookout, self._veil, self._seen)
        self.veiled: set[str] = set()
        # Files with other names, through which the host may write them with no event for this one.
        self._linked: set[str] = set()
        self.busy: dict[str, int] = {}
        self.failed: dict[str, int] = {}
        index = self._workspace.name_of(git_directory(self._workspace.directory) + "/index")
        if index and index not in work.changes:
            with suppress(OSError):
                self._note_index(index, self._tree.status(index))

    def staleness(self) -> Staleness:
        return Staleness(self._seen, HostChanges(self._baseline, self._tree))

    def look(self, *, is_urgent: bool) -> None:
        """Bring `lookout.pending` up to date."""
        add, work = self.lookout.add, self._work
        self._rounds.clear()
        self.lookout.look(is_urgent=is_urgent)
        for path in list(self._linked) if is_urgent else ():
            with suppress(PermissionError):
                if not self._seen.has(path, self._tree.status(path)):
                    self._linked.remove(path)
                    add(path)
        for path in self._veil.refresh():
            add(path)
        if work.released:
            released, work.released = work.released, set()
            indexes = filter(GIT_INDEX.fullmatch, work.indexes.keys() & work.changes.keys())
            for path in (*released, *self._blocked, *indexes):
                add(path, RELISTED)
            self._blocked.clear()

    def try_again(self) -> None:
        for path, kind in (dict.fromkeys(self.failed, REPLACED) | self.busy).items():
            self.lookout.add(path, kind)
        self.busy, self.failed = {}, {}

    def step(self) -> None:
        """Deal with some of what is pending, outermost first."""
        pending = self.lookout.pending
        wants_events = len(pending) < _MOST_FOR_EVENTS
        kinds = {path: pending.pop(path) for path in heapq.nsmallest(_AT_ONCE, pending)}
        self._rounds.update(kinds.keys())
        for path in [path for path in kinds if self._rounds[path] > _MOST_ROUNDS]:
            self.failed[path] = errno.EAGAIN
            del kinds[path]
        self._relist(kinds)
        statuses: dict[str, Status] = {}
        self._merges: dict[str, tuple[merging.Merged, Change, os.stat_result]] = {}
        self._arrived: dict[str, os.stat_result] = {}
        for path, kind in kinds.items():
            with suppress(PermissionError):  # Jobs cannot look there either.
                if self._is_hosts(path, kind, status := self._tree.status(path)):
                    statuses[path] = status
        relisted = [
            path
            for path, kind in kinds.items()
            if kind and not self._work.hides(path + "/") and self._is_directory_inside(path)
        ]
        checks = [self._check(path, statuses[path], kinds[path], wants_events) for path in statuses]
        outcomes, plain = self._link.give(checks)
        due = [path for path in statuses if outcomes.get(path) not in (None, errno.EBUSY)]
        outcomes = {path: code for path, code in outcomes.items() if code == errno.EBUSY}
        self._sent: dict[str, int] = {}
        due = self._vouched(due, statuses, kinds)
        if due or self._merges:
            orders = (order for path in due for order in self._deliver(path, statuses, kinds[path]))
            outcomes |= self._link.give([*self._merge_orders()])[0] if self._merges else {}
            outcomes |= self._link.give(orders)[0]
        self._settle(kinds, statuses, outcomes)
        self._explore(set(plain))
        self._compare_listings(relisted)

    def _explore(self, plain: set[str]) -> None:
        """All in a new directory is news, but jobs see the files of a `plain` one as they are."""
        for directory, status in self._arrived.items():
            for path, found in self.lookout.explore(directory, status):
                is_plain = directory in plain and not self._veil.was_hidden(found)
                if is_plain and not stat.S_ISDIR(found.st_mode):
                    self._seen.note(path, found)
                    self._note_index(path, found)
                else:
                    self.lookout.add(path)

    def _vouched(
        self, due: list[str], statuses: dict[str, Status], kinds: dict[str, int]
    ) -> list[str]:
        """Nothing is sent that the worker's own view of the host lacks, under all of its masks.

        Those stay on a file that the host renames, which no rule about its new name would hide.
        """
        wanted = {path: statuses[path] for path in due}
        wanted |= {path: status for path, (_, _, status) in self._merges.items()}
        grown = {
            p for p, now in wanted.items() if now and self._seen.has_inode(p, now)
        } - self._masked
        orders = [
            ("vouch", os.fsencode(path), _facts(status), path in grown)
            for path, status in wanted.items()
            if status
        ]
        unvouched = self._link.give(orders)[0] if orders else {}
        self.veiled -= wanted.keys()
        for path, code in unvouched.items():
            self._merges.pop(path, None)
            if _facts(self._tree.status(path)) != _facts(wanted[path]):
                self.busy[path] = kinds[path]
            else:
                self.veiled.add(path)
                if code == errno.EACCES:
                    continue  # It is a mask, and jobs must get one too.
            statuses.pop(path, None)
            self._arrived.pop(path, None)
        return [path for path in due if path in statuses]

    def _relist(self, kinds: dict[str, int]) -> None:
        named = {path for path, kind in kinds.items() if kind}
        named |= {path.rpartition("/")[0] for path in named}
        failures, renewed = self._link.give(
            ("relist", os.fsencode(path), not self._work.has_work_below(path))
            for path in sorted(named)
            if self._is_hosts_directory(path)
        )
        for path, code in failures.items():
            if code == errno.EBUSY:
                self.busy[path] = REPLACED
            elif code == errno.ETXTBSY:
                self.failed[path] = code
        for path in renewed:
            self.lookout.add(path)

    def _is_hosts_directory(self, path: str) -> bool:
        with suppress(PermissionError):
            return is_directory(self._tree.node(path)) and not self._veil.is_closed(path + "/.")
        return False

    def _is_directory_inside(self, path: str) -> bool:
        return self._is_hosts_directory(path) or self._work.has_work_below(path)

    def _is_hosts(self, path: str, kind: int, status: Status) -> bool:
        """Whether jobs are to see the host's version. If not, what else is due is begun here."""
        is_folder = bool(status and stat.S_ISDIR(status.st_mode))
        if not path or self._veil.is_closed(path):
            return False
        is_new = is_folder and kind & REPLACED
        if status and is_new and not self._veil.mask_for(path, is_directory=True):
            self._arrived[path] = status
        if status and self._work.has_only_packed(path):
            self._work.hand_back(path)
        if self._work.hides(path):
            self._blocked.add(path)
            if status and path not in self._work.changes:
                self._bring_back(self._work.tidied_above(path))
            return False
        if self._merge(path, status) or path in self._work.changes:
            return False
        self._work.unmerged.pop(path, None)
        if status and not is_folder and self._is_there_already(path, status):
            self._seen.note(path, status)
            return False
        if not is_folder and self._work.has_work_below(path):
            self._blocked.add(path)
            return False
        return (
            not status or is_folder or stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
        )

    def _bring_back(self, directories: list[str]) -> None:
        for directory in directories:
            self._work.hand_back(directory)
            self.lookout.add(directory)

    def _is_there_already(self, path: str, status: os.stat_result) -> bool:
        if path not in self._work.indexes:
            return self._seen.has_in_layer(path, status)
        # A `git status` on the host must not cost git inside all that it has noted of its files.
        real = self._workspace.path_of(os.path.dirname(path))
        with suppress(OSError):
            now = Index(real, b"".join(self._tree.chunks(path)))
            return now.stages_the_same_as(Index(real, self._work.indexes[path]))
        return False

    def absorb(self, written: Contents) -> None:
        """Take what `apply` has written out of the set, without copying it all back in."""
        for path in written.keys() & self._work.changes.keys():
            with suppress(PermissionError):
                self._hand_back_if_equal(self._work.changes[path], self._tree.status(path))
        self._work.absorb(written)
        for path in written.keys() & self._work.indexes.keys() - self._work.changes.keys():
            self._work.indexes[path] = b""  # Jobs have their own, whatever the host's stages.

    def _hand_back_if_equal(self, change: Change, status: Status) -> bool:
        path = change.path
        if not self._tree.matches(path, status and self._tree.node(path, status), change.new):
            return False
        self._work.hand_back(path)
        self._seen.note(path, status, is_in_layer=True)
        self._work.released.add(path.rpartition("/")[0])
        self._note_index(path, status)
        return True

    def _merge(self, path: str, status: Status) -> bool:
        """Whether both sides have changed it, and jobs are to get both edits.

        If the host merely has the same for now, it stays their change: only `apply` is for good.
        """
        work, change = self._work, self._work.changes.get(path)
        candidates = [each for each in (work.unmerged.get(path), change) if each]
        if not (candidates and status) or (
            change and self._tree.matches(path, self._tree.node(path, status), change.old)
        ):
            return False
        if change and GIT_INDEX.fullmatch(path) and self._hand_back_if_equal(change, status):
            return False
        if (mask := self._veil.mask_for(path, is_directory=False)) and mask.keeps_out:
            return False
        for own in candidates:
            merged = merging.merge(own, self._tree, self._blobs.content, work.changes)
            # The verdict is on this very version only if the host has not saved since.
            if merged and stamp(self._tree.status(path)) == stamp(status):
                is_same = change and essence(change.new) == essence(merged.change.new)
                if not (is_same and merged.content == merged.hosts):
                    self._merges[path] = merged, own, status
                return True
        return False

    def _merge_orders(self) -> Iterator[Order]:
        for path, ((change, _, content), _, _) in self._merges.items():
            assert change.new and change.mtime
            chunks = self._marks.added(path, len(content), [content])
            yield from file_orders(path, change.new.mode, change.mtime, chunks)

    def _check(self, path: str, status: Status, kind: int, wants_events: bool) -> Order:
        is_folder = bool(status and stat.S_ISDIR(status.st_mode))
        is_news = not self._seen.has(path, status) and kind != RELISTED
        is_small = not status or status.st_size < _LARGEST_FOR_EVENT
        wants_event = wants_events and is_news and is_small and not path.startswith(".git/")
        if is_folder:
            wants_event = wants_event and bool(kind & REPLACED)
        return "check", os.fsencode(path), _facts(status), kind == IN_PLACE, wants_event

    def _deliver(self, path: str, statuses: dict[str, Status], kind: int) -> Iterator[Order]:
        """A file that changes meanwhile has an event on its way, which will bring it again."""
        status, name = statuses[path], os.fsencode(path)
        try:
            if status is None:
                yield "remove", name, True
            elif stat.S_ISDIR(status.st_mode):
                yield "put_directory", name, status.st_mode, bool(kind & REPLACED)
                if not self._veil.is_closed(path + "/."):
                    self.lookout.add(path, RELISTED)
            elif (node := self._tree.node(path, status)) and node.type == "link":
                yield "put_link", name, os.fsencode(node.content), status.st_mtime_ns
            elif (content := self._content(path, status)) is not None:
                in_place = kind == IN_PLACE and path not in self._masked
                self._sent[path] = status.st_blocks * 512
                self._linked |= {path} if status.st_nlink > 1 else set()
                time = status.st_mtime_ns
                yield from file_orders(path, status.st_mode, time, content, in_place=in_place)
            else:
                del statuses[path]
                self.lookout.add(path, kind)
        except OSError:
            del statuses[path]

    def _content(self, path: str, status: os.stat_result) -> Chunks | None:
        """None if the host is saving it again just now."""
        self._masked.discard(path)
        mask = self._veil.mask_for(path, is_directory=False)
        if mask or path in self.veiled:
            self._masked.add(path)
            return [mask.content() if mask else b""]
        chunks = self._tree.whole_chunks(path)
        if not self._veil.is_suspect(path, is_directory=False):
            return (
                chunks if (now := self._tree.status(path)) and now.st_ino == status.st_ino else None
            )
        if status.st_size <= _LARGEST_SUSPECT:
            chunks = iter([*chunks])
        return chunks if stamp(self._tree.status(path)) == stamp(status) else None

    def _settle(
        self, kinds: dict[str, int], statuses: dict[str, Status], outcomes: dict[str, int]
    ) -> None:
        gone = []
        for path in (*statuses, *self._merges):
            if (code := outcomes.get(path)) == errno.EBUSY:
                self.busy[path] = kinds[path]
            elif code is not None:
                self.failed[path] = code
            elif path in self._merges:
                merged, own, hosts_status = self._merges[path]
                self._work.rebase(merged, own)
                self._note_index(path, hosts_status, merged.hosts)
            else:
                status = statuses[path]
                is_folder = bool(status and stat.S_ISDIR(status.st_mode))
                if kinds[path] & REPLACED and (is_folder or self.lookout.forget(path)):
                    gone.append(path)
                if kinds[path] != RELISTED or not is_folder:
                    self._work.hand_back(path)
                self._seen.note(path, status)
                self._note_index(path, status)
                self._seen.note_size(path, self._sent.get(path, 0) if status else 0)
        self._seen.forget_below(gone, statuses)

    def _note_index(self, path: str, status: Status, content: bytes | None = None) -> None:
        """Jobs have the version with `status`. One that the host has saved since is still due.

        A checkout writes it last, and until then a tracked key passes for a secret.
        """
        if GIT_INDEX.fullmatch(path):
            self._work.indexes.pop(path, None)
            with suppress(OSError):
                noted = content or b"".join(self._tree.chunks(path))
                if content or stamp(self._tree.status(path)) == stamp(status):
                    self._work.indexes[path] = noted
            for masked in self._masked - self._veil.masks.keys():
                self.lookout.add(masked)

    def _compare_listings(self, directories: list[str]) -> None:
        """Names that only one side has are news, if no event has told of them."""
        if not directories:
            return
        _, inside = self._link.give(("listing", os.fsencode(path)) for path in directories)
        hosts = set()
        for directory in directories:
            with suppress(OSError):
                hosts |= {path.lstrip("/") for path in self._tree.children(directory)}
        for path in hosts.symmetric_difference(inside):
            is_own = path in self._work.changes or path in self._work.left_out
            if not is_own and path not in self.busy and path not in self.failed:
                self.lookout.add(path)

    @property
    def refusal(self) -> str | None:
        for path, code in self.failed.items():
            why, fix = os.strerror(code), "free some space, or start a new one with --continue"
            if code == errno.ETXTBSY:
                why, fix = "it was removed while a program inside had it open", "end that program"
            return (
                f"the sandbox cannot follow the host's {printable(path)} ({why}), and would run "
                f"on an old version; {fix}"
            )
        return None

    def close(self) -> None:
        self._tree.close()
        system.Task(self.lookout.watches.close)  # That takes the kernel a while.
