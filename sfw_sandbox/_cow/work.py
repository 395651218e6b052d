"""What a running sandbox has changed so far, path by path, against the host."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from .._config.errors import SandboxError
from .._fs import guards
from .._sys import paths
from .._wire import entries
from . import merging
from .baseline import Baseline
from .blobs import Blobs
from .changeset import GIT_INDEX, SPECIAL_FILE, Change, Node, essence, is_directory, maker
from .collect import Collector
from .journal import Contents
from .preflight import above
from .seen import Staleness

# Originals are kept for a diff and a merge once the host has moved on; but deleting a huge tree
# must not copy it, and they must not take the last of the disk.
_KEPT_ORIGINAL, _KEPT_ORIGINALS, _KEPT_FREE = 16 << 20, 256 << 20, 64 << 20
_GIT_TIDIES = re.compile(r"(.*/)?\.git/(modules/.+/)?(objects|refs|logs)/.+")


class Work:
    """unsaved: the paths at which this differs from the stored listing.
    released: those that were the sandbox's own, and are to follow the host again.
    indexes: each of git's indexes as jobs last got it from the host.
    unmerged: for each file that got the host's edits, the jobs' own change. The host may take its
        edits back, as on a visit to another branch, and some may be the same as the jobs'.
    """

    def __init__(self, baseline: Baseline, blobs: Blobs, run_id: str, created_at: float) -> None:
        self._baseline = baseline
        self._tree = baseline.tree.copy()
        self._blobs = blobs
        self._run_id = run_id
        self._maker = maker(run_id, created_at)
        self._room = _KEPT_ORIGINALS
        # The changes of the set that this run went on from, and what that had put back.
        self._before: dict[str, Change] = {}
        self._was_put_back: set[str] = set()
        self._children: dict[str, set[str]] = {}
        self._absent: set[str] = set()
        self.hidden: Sequence[str] = ()
        self.changes: dict[str, Change] = {}
        self.put_back: dict[str, Change] = {}
        self.touched: dict[str, Change] = {}
        self.left_out: dict[str, str] = {}
        self.unsaved: set[str] = set()
        self.released: set[str] = set()
        self.indexes: dict[str, bytes] = {}
        self.unmerged: dict[str, Change] = {}

    def go_on_from(
        self, changes: list[Change], put_back: list[Change], touched: list[Change]
    ) -> None:
        for kept, listed in ((self.touched, touched), (self.put_back, put_back)):
            for change in listed:
                self._note(change.path, kept, change)
        for change in changes:
            self._note(change.path, self.changes, change)
        self._before = self.put_back | self.changes
        self._was_put_back = set(self.put_back)

    def _note(self, path: str, kept: dict[str, Change], change: Change | None) -> None:
        self.unsaved.add(path)
        if change is None:
            kept.pop(path, None)
        else:
            kept[path] = change
            paths.note_below(self._children, path)

    def has_work_below(self, directory: str) -> bool:
        return any(
            (path in self.changes and self.changes[path].new) or self.has_work_below(path)
            for path in self._children.get(directory, ())
        )

    def hides(self, path: str) -> bool:
        """Whether a job has removed a directory above it, or put something else there."""
        while path := path.rpartition("/")[0]:
            if path in self.changes and not is_directory(self.changes[path].new):
                return True
        return False

    def seen_below(self, directory: str, staleness: Staleness) -> Iterator[str]:
        """What the host has only just put there does not go with the directory."""
        yield from self._children.get(directory, ())
        if directory in self.changes and not is_directory(self.changes[directory].new):
            return
        with suppress(OSError):
            if (status := self._status(directory)) and status.st_mode >> 12 == 0o04:
                for path in self._tree.children(directory):
                    was_absent = staleness.was_absent(path)
                    is_new = was_absent and staleness.is_stale(path, self._status(path))
                    if entries.is_safe_name(os.fsencode(path)) and not is_new:
                        yield path

    def _status(self, path: str) -> os.stat_result | None:
        """Most of a large save lies in directories that the host does not have."""
        parent = path.rpartition("/")[0]
        status = None if parent in self._absent else self._tree.status(path)
        if status is None:
            self._absent.add(path)
        return status

    def take(self, collector: Collector, staleness: Staleness) -> None:
        self._absent.clear()
        self._room = min(self._room, self._blobs.free_bytes() - _KEPT_FREE)
        for path in sorted(collector.wanted):
            new, is_retimed = collector.wanted[path], path in collector.retimed
            if not is_retimed:
                self.left_out.pop(path, None)
                self.unmerged.pop(path, None)
            try:
                final = Change(path, None, new, mtime=collector.times[path] if new else None)
                self._take(final, staleness, is_retimed=is_retimed)
            except PermissionError:
                collector.left_out[path] = "it cannot be read on the host"
        for path in collector.left_out:
            paths.note_below(self._children, path)
            self.unsaved.add(path)
        self.left_out |= collector.left_out
        self._absent.clear()

    def _take(self, final: Change, staleness: Staleness, *, is_retimed: bool) -> None:
        path, new, known = final.path, final.new, self.changes.get(final.path)
        status = self._status(path)
        now = status and self._tree.node(path, status)
        if status and self._baseline.is_untouched(status):
            final = final._replace(old_mtime=status.st_mtime_ns)
        if is_directory(new) and known and not is_directory(known.new):
            self.released.add(path)  # What the host has below it can be seen again.
        if self._tree.matches(path, now, new):
            self._undo(final)
            # Writing in a directory changes its time, so `apply` needs even the same one.
            is_news = status and (status.st_mtime_ns != final.mtime or is_directory(new))
            if is_news and not guards.guard_of(path, self.hidden):
                self._note(path, self.touched, final)
            return
        if is_retimed and not known:
            return
        if known:
            change = final._replace(old=known.old, stale=known.stale, old_mtime=known.old_mtime)
        elif path in self.indexes:
            content = self.indexes[path]
            old = Node("file", now.mode if now else 0o644, len(content), self._blobs.add([content]))
            change = final._replace(old=old)
        else:
            stale = staleness.is_stale(path, status)
            change = final._replace(old=self._with_content(path, now), stale=stale)
        if self._is_no_change(change):
            self._undo(final)
            self.released |= {path} if known else set()
            return
        for kept in (self.touched, self.put_back):
            self._note(path, kept, None)
        self._note(path, self.changes, self._signed(change))

    def _is_no_change(self, change: Change) -> bool:
        if change.stale:
            return False
        is_refreshed = GIT_INDEX.fullmatch(change.path) and merging.stages_the_same(
            change, self._blobs, self._tree
        )
        return bool(is_refreshed) or essence(change.old) == essence(change.new)

    def _undo(self, final: Change) -> None:
        """The path is as it was. If the set before had changed it, that has been put back."""
        path, was = final.path, self._before.get(final.path)
        if path in self.changes or path in self.touched:
            self._note(path, self.changes, None)
            self._note(path, self.touched, None)
            self.released.add(path.rpartition("/")[0])
        if was and essence(was.new) != essence(final.new):
            self._note(path, self.put_back, self._signed(final._replace(old=essence(was.new))))
        elif was:
            self._note(path, self.put_back, was if path in self._was_put_back else None)

    def _signed(self, change: Change) -> Change:
        """The change with its makers, of which this run is one unless it left the path alone."""
        before = self._before.get(change.path)
        makers = before.makers if before else ()
        if before is None or essence(before.new) != essence(change.new):
            makers += (self._maker,)
        return change._replace(makers=makers)

    def _with_content(self, path: str, old: Node | None) -> Node | None:
        if not old or old.type != "file" or old.size > min(self._room, _KEPT_ORIGINAL):
            return old
        if paths.within_any(path, self.hidden):
            return old
        self._room -= old.size
        try:
            content = self._blobs.add(self._tree.chunks(path))
        except OSError:
            return old
        # An edit as it was read would pass for the original.
        return old._replace(content=content, stamp="") if self._tree.node(path) == old else old

    def has_only_packed(self, path: str) -> bool:
        """Whether git has moved this reference into its list, with the value that it had."""
        change, packed = self.changes.get(path), self.changes.get(".git/packed-refs")
        if not (change and change.old and change.old.content and packed and packed.new):
            return False
        if change.new or not path.startswith(".git/refs/") or packed.new.size > _KEPT_ORIGINAL:
            return False
        with suppress(SandboxError):
            name = os.fsencode(path.removeprefix(".git/"))
            line = b"%s %s\n" % (self._blobs.content(change.old.content).strip(), name)
            return packed.new.type == "file" and line in self._blobs.content(packed.new.content)
        return False

    def tidied_above(self, path: str) -> list[str]:
        """Directories that git has removed only because they were empty."""
        return [
            change.path
            for change in map(self.changes.get, above(path))
            if change and not change.new and _GIT_TIDIES.fullmatch(change.path)
        ]

    def hand_back(self, path: str) -> None:
        """The host has this change by now, or its own newer time for the path."""
        self._before.pop(path, None)
        for kept in (self.changes, self.touched):
            if path in kept:
                self._note(path, kept, None)

    def rebase(self, merged: merging.Merged, own: Change) -> None:
        """The sandbox has been given the host's edits on top of its `own`."""
        if not GIT_INDEX.fullmatch(own.path):
            self.unmerged[own.path] = own
            self._blobs.kept = {n.content for c in self.unmerged.values() for n in c[1:3] if n}
        for content in (merged.hosts, merged.content):
            self._blobs.add([content])
        if self._is_no_change(merged.change):
            self.hand_back(merged.change.path)
        else:
            self._note(merged.change.path, self.changes, self._signed(merged.change))

    def absorb(self, written: Contents) -> None:
        """What `apply` has written is the host's from now on, and later work starts from it."""
        # Notes of what was applied go by the maker, and must not be taken for that later work.
        self._maker = maker(self._run_id, time.time())
        for path, node in written.items():
            change = self.changes.get(path)
            self.hand_back(path)
            self.released.add(path)
            self.unmerged.pop(path, None)
            if change and essence(change.new) != node:
                is_kept = not node or node.type != "file" or self._blobs.has(node.content)
                later = change._replace(old=node, stale=False) if is_kept else change
                if not self._is_no_change(later):
                    self._note(path, self.changes, self._signed(later))

    @property
    def incomplete(self) -> str | None:
        """Why the set is not whole, by the first thing that is missing from it."""
        gaps = ((path, why) for path, why in self.left_out.items() if why != SPECIAL_FILE)
        return next((f"{path[:100] or '.'}: {why}" for path, why in gaps), None)

    def close(self) -> None:
        self._tree.close()
