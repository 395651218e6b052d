"""Reviewing and applying what a copy-on-write run wrote."""

import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from .._config.caller import Caller
from .._config.config import Config, caller_for
from .._config.errors import ConflictError, SandboxError, describe, printable
from .._config.result import REPORT_VERSION
from .._config.types import StrPath
from .._cow import apply, dangling, patch, stacking, stored, summary, times
from .._cow.changeset import Change, ChangeSet, Node, essence, is_directory
from .._cow.commits import Commit, History, Tip
from .._cow.hosttree import HostTree
from .._cow.journal import Journal, contents_of
from .._cow.merging import Merged
from .._cow.preflight import Preflight
from .._cow.selection import Selection
from .._cow.standing import Standing
from .._cow.storage import Storage
from .._daemon import client
from .._fs import git, state
from .._store import shells
from .._store.registry import Registry
from .._sys.lazy import LazyProperty
from .._wire import layout

_TAKEN_BACK = "it was applied before, and has changed on the host since; --force writes it again"


def _meant(caller: Caller) -> str:
    if layout.is_in_a_sandbox():
        raise SandboxError("this is inside a sandbox; review its work in a terminal on the host")
    project = shells.project_of(caller)
    if (shell := shells.running(project)) and shell.read().get("cow"):
        return shell.id
    return stored.latest(caller.cwd, [record.id for record in shells.all_of(project)])


class Changes:
    """A change set: that of `id`, or else that of the project's shell while it runs, or else that
    of the latest `cow` run in the working directory, or in `project`.

    For a live sandbox it holds the changes up to the moment when this object is made.

    incomplete: None, or why the set is not all that the run did. Such a set deletes nothing.
    """

    def __init__(self, id: str | None = None, *, project: StrPath | None = None) -> None:
        caller = caller_for(Config(project=project))
        self._record = Registry().record(_meant(caller) if id is None else id)
        self.id, self._project = self._record.id, caller.cwd
        self._storage = Storage(self._record.path)
        self._set, listing = stored.borrow(self._record, client.save_changes, caller.cwd)
        if listing:
            weakref.finalize(self, listing.close)
        self.directory = self._set.directory
        self.incomplete = self._set.incomplete
        # A state directory in the project may hold whatever the project's author put there.
        may_be_planted = caller.in_project(os.path.realpath(state.path()))
        if may_be_planted and not caller.in_project(self.directory):
            raise SandboxError(f"{self.id} is for {self.directory}; change to that directory")
        with suppress(SandboxError, OSError), self._tree() as tree:
            if self._set.put_back:
                self._set = self._standing().with_put_back(tree)
            self._set = self._standing().with_late_secrets(tree)

    @LazyProperty
    def _history(self) -> History:
        return History(self._set, self._storage.blobs)

    def _commits(self) -> list[Commit]:
        """None are listed if they cannot be read. `apply` then says why."""
        with suppress(SandboxError, OSError):
            tips = self._history.tips(self._standing().is_written, with_tags=True)
            with self._history.opened(tips):
                return self._history.listed(tips)
        return []

    def _merges(
        self, changes: list[Change], standing: Standing, tree: HostTree
    ) -> dict[str, Merged]:
        edits = [c for c in changes if c.old and c.new and not self._set.guard_of(c.path)]
        edits = [change for change in edits if essence(change.old) != essence(change.new)]
        checked = Preflight(tree, edits)
        conflicts = set(checked.conflicts(standing.journal))
        found = standing.merges([c for c in checked.pending if c.path in conflicts], tree)
        # What was applied before, and has been taken out again, does not come back unasked.
        repeats = {change.path for change in edits if standing.journal.has_written(change)}
        return {p: m for p, m in found.items() if p not in repeats or m.content == m.hosts}

    def _would_merge(self, shown: ChangeSet) -> list[str]:
        with suppress(SandboxError, OSError), self._tree() as tree:
            standing = self._standing()
            return _merged_paths(self._merges(standing.rebased(shown.changes), standing, tree))
        return []

    def _standing(self) -> Standing:
        return Standing(self._record, self._set)

    @property
    def digest(self) -> str:
        """Identifies what this set would do, for `apply(digest=...)`."""
        return self._set.digest()

    @property
    def already_applied(self) -> bool:
        """Whether `apply` has written all that it would take from this set."""
        standing = self._standing()
        has_begun = any(map(standing.is_written, self._set.changes)) or standing.journal.was_applied
        return bool(has_begun) and all(map(standing.is_written, self._unprotected()))

    def _unprotected(self) -> list[Change]:
        return [change for change in self._set.changes if not self._set.guard_of(change.path)]

    def _narrowed(self, only: Sequence[str], exclude: Sequence[str]) -> ChangeSet:
        selection = Selection(only, exclude)
        return self._set._replace(changes=selection.among(self._set.changes))

    def _heading(self, shown: ChangeSet) -> dict[str, Any]:
        return {
            "version": REPORT_VERSION,
            **shown.summary(self.id),
            "directory": self.directory,
            "incomplete": self.incomplete,
            "already_applied": self.already_applied,
            "left_out": self._set.left_out,
            "merged": self._would_merge(shown),
            "commits": self._commits(),
        }

    def summary(self, only: Sequence[str] = (), *, exclude: Sequence[str] = ()) -> dict[str, Any]:
        """The object that `diff --summary --json` prints: `attention`, `folded` and `other`."""
        shown = self._narrowed(only, exclude)
        return self._heading(shown) | summary.of(shown, self._set)

    def to_dict(self, only: Sequence[str] = (), *, exclude: Sequence[str] = ()) -> dict[str, Any]:
        """The object that `diff --json` prints. Its `digest` is always that of the whole set."""
        shown = self._narrowed(only, exclude)

        def side(node: Node | None) -> dict[str, Any] | None:
            if node is None or node.type == "link":
                return node and {"type": "link", "target": node.content}
            kind = "directory" if is_directory(node) else node.type
            return {"type": kind, "mode": f"{node.mode:04o}", "size": node.size}

        listed = [
            {
                "path": change.path,
                "change": change.verb,
                "old": side(change.old),
                "new": side(change.new),
                "protected": self._set.guard_of(change.path) is not None,
                "history": change.path in self._history.changes,
            }
            for change in shown.significant()
        ]
        touched = [c.path for c in self._touched(only, exclude) if not is_directory(c.new)]
        return self._heading(shown) | {"digest": self.digest, "changes": listed, "touched": touched}

    def _touched(self, only: Sequence[str], exclude: Sequence[str]) -> list[Change]:
        takes = Selection(only, exclude).takes
        return [c for c in self._set.touched if takes(c.path) and not self._set.guard_of(c.path)]

    def patch(self, only: Sequence[str] = (), *, exclude: Sequence[str] = ()) -> bytes:
        """A patch that `git apply` accepts. Like `apply`, it leaves out protected paths."""
        return b"".join(line for _, lines in self.patches(only, exclude=exclude) for line in lines)

    def patches(
        self, only: Sequence[str] = (), *, exclude: Sequence[str] = (), binary: bool = True
    ) -> Iterator[tuple[str, Iterator[bytes]]]:
        """The same path by path, as lines. Without `binary`, such a file only gets a remark."""
        for change in self._narrowed(only, exclude).significant():
            if not self._set.guard_of(change.path):
                lines = patch.lines(change, self._set.prefix, self._content, binary=binary)
                yield change.path, lines

    def _content(self, path: str, node: Node) -> Iterator[bytes]:
        if node.type == "link":
            yield os.fsencode(node.content)
        elif node.content:
            yield from self._storage.blobs.chunks(node.content)
        else:
            with self._tree() as tree:
                if tree.node(path) != node:
                    raise SandboxError(
                        f"the original of {printable(path)} has changed since; use --stat"
                    )
                yield from tree.chunks(path)

    def _tree(self) -> HostTree:
        git_directory = self._set.git_directory
        with suppress(OSError):
            if git_directory in (None, git.outside_directory(self.directory)):
                return HostTree.open(self.directory, git_directory, self.id.encode())
        what = self.directory + (" or its git directory" if git_directory else "")
        raise SandboxError(f"{what} has been moved or replaced; put it back first")

    def accept_snapshot(self) -> "Changes":
        """The last set that was saved of a sandbox that then died, taken as its final one.

        What it wrote after that is given up. A set that was not whole when saved stays incomplete.
        """
        if self.incomplete and not self._record.is_live():
            Journal(self._record.path).accept_snapshot()
        return Changes(self.id, project=self._project)

    @property
    def outdated(self) -> list[str]:
        """The paths that cannot be merged with the host's, so that no run can go on from here."""
        try:
            with self._tree() as tree:
                return self._standing().go_on(tree, self._set.secrets.__contains__)[2]
        except OSError as error:
            raise SandboxError(f"cannot read the project ({printable(describe(error))})") from None

    def without_outdated(self) -> "Changes":
        """A set that a run can go on from: this one, or a new one that lacks its `outdated` paths.

        This set stays as it is, with its own version of them.
        """
        if not (outdated := self.outdated):
            return self
        if self.incomplete or self._record.is_live():
            raise SandboxError(f"{self.id} is incomplete or still running; use a finished set")
        rest = self._set._replace(changes=self._standing().carried())
        return Changes(stacking.store_without(self._record, rest, outdated), project=self._project)

    def mark_reviewed(self, only: Sequence[str] = (), *, exclude: Sequence[str] = ()) -> None:
        """Remember that a person has seen this set, or this part of it, as `diff` does."""
        shown = contents_of(self._set.changes)
        if (only or exclude) and (before := stacking.last_review(self._record)) is not None:
            takes = Selection(only, exclude).takes
            shown = {path: node for path, node in shown.items() if takes(path)}
            shown |= {path: node for path, node in before.items() if not takes(path)}
        Journal(self._record.path).note_review(shown)

    @property
    def was_reviewed(self) -> bool:
        """Whether a person has looked at this set, or at one that it went on from."""
        return stacking.last_review(self._record) is not None

    @property
    def changed_since_review(self) -> bool:
        """Whether it `was_reviewed`, and this run or a later one has written more since."""
        shown, written = stacking.last_review(self._record), Journal(self._record.path).written
        # What was applied has left a live sandbox's set, which is no change by the sandbox.
        return shown is not None and written | shown != written | contents_of(self._set.changes)

    def apply(
        self,
        only: Sequence[str] = (),
        *,
        force: bool = False,
        digest: str | None = None,
        exclude: Sequence[str] = (),
        commits: bool = True,
    ) -> dict[str, Any]:
        """Write the changes, or those that match a glob in `only` and none in `exclude`.

        Raises `ConflictError`, having written nothing, if the set has another digest than
        `digest`; and, unless `force` is true, if it is incomplete or a target has changed on the
        host in a way that cannot be merged. Returns the paths `applied`, those of them that were
        `merged`, those `left_out` with reasons, the `commits` that were brought, whether it was
        `already_applied`, and each path left `dangling` with the `target` that the host lacks.
        """
        if digest is not None and digest != self.digest:
            raise ConflictError(
                f"{self.id} is not the set with that digest, so nothing was written; "
                "review it again with `sfw-sandbox diff`"
            )
        if self.incomplete and not force:
            raise ConflictError(
                f"the change set {self.id} is incomplete ({printable(self.incomplete)}), so "
                "nothing was written; run again, or add --force to write what is there, over any "
                "file of the same name",
                [item["path"] for item in self._set.left_out],
            )
        selection, moved_out = Selection(only, exclude), client.moved_out(self._record)
        try:
            with self._one_at_a_time(), self._tree() as tree:
                outcome = self._apply(tree, selection, moved_out, force=force, commits=commits)
        except OSError as error:
            raise SandboxError(
                f"cannot apply ({printable(describe(error))}); fix that, and apply again to finish"
            ) from None
        with suppress(SandboxError):  # A live sandbox then follows the host in all of that.
            client.save_changes(self._record)
        return outcome

    def _apply(
        self,
        tree: HostTree,
        selection: Selection,
        moved_out: list[str],
        *,
        force: bool,
        commits: bool,
    ) -> dict[str, Any]:
        history, standing = self._history, self._standing()
        already_applied = self.already_applied
        selected, left_out = apply.select(self._set, selection, history.changes)
        is_whole = all(selection.takes(change.path) for change in self._unprotected())
        left_out += [
            {"path": path, "reason": "a later run undid what an applied set wrote there"}
            for path in standing.left_undone(tree)
        ]
        selected = standing.rebased(selected)
        if not force:
            taken_back = dict.fromkeys(standing.taken_back(selected, tree), _TAKEN_BACK)
            selected = [change for change in selected if change.path not in taken_back]
            left_out += [{"path": path, "reason": why} for path, why in taken_back.items()]
            selected, spared = apply.spare_moved_files(self._set, selected, tree)
            left_out += spared
            selected, spared = apply.spare_moved_out(selected, tree, moved_out)
            left_out += spared
        merges = self._merges(selected, standing, tree)
        for merged in merges.values():
            self._storage.blobs.hold(merged.content)
        written = [merges[c.path].change if c.path in merges else c for c in selected]
        application = apply.Application(
            tree,
            self.directory,
            self._storage.blobs,
            standing.journal,
            times.past_host_builds(written, self._set, tree),
            [c for c in self._touched((), ()) if selection.takes(c.path)],
            force=force,
        )
        is_named = selection.names(".git/refs", ".git")
        takes_commits = (
            commits and (is_whole or selection.takes(".git/refs")) and not self.incomplete
        )
        takes_commits = takes_commits and not selection.excludes(".git/refs")
        tips = self._tips(standing, left_out, takes_commits=takes_commits, with_tags=is_named)
        with history.opened(tips):
            self._fetch(tips)
            application.write([change for change in selected if change.path in merges])
            brought = history.bring(tips, self.id, moves_current=is_whole or is_named)
        is_finished = takes_commits and (is_whole or is_named)
        if references := history.settled_by(tips, with_tags=is_named) if is_finished else []:
            standing.journal.finish(references)
        left_out += history.left_behind(standing.is_written, selected, with_tags=is_named)
        put_back = [change for change in self._set.put_back if selection.takes(change.path)]
        standing.ledger.note([*selected, *put_back, *references])
        kept = {item["path"] for item in application.left_out}
        counted = {change.path for change in self._set.significant()} - kept
        return {
            "id": self.id,
            "applied": [change.path for change in application.pending if change.path in counted],
            "merged": _merged_paths(merges),
            "commits": brought,
            "left_out": [*self._set.left_out, *left_out, *application.left_out],
            "already_applied": already_applied,
            "dangling": dangling.among(application.pending, tree),
        }

    def _tips(
        self,
        standing: Standing,
        left_out: list[dict[str, str]],
        *,
        takes_commits: bool,
        with_tags: bool,
    ) -> list[Tip]:
        """Those to bring. Any that stay behind get an entry in `left_out`."""
        try:
            tips = self._history.tips(standing.is_written, with_tags=with_tags)
        except SandboxError as error:
            if takes_commits:
                raise _without_commits(error) from None
            return []
        if tips and not takes_commits:
            branches = ", ".join(tip.label for tip in tips[:5])
            why = f"the run's commits on {branches} stay in the set; a plain apply brings them"
            left_out.append({"path": ".git", "reason": why})
        return tips if takes_commits else []

    def _fetch(self, tips: list[Tip]) -> None:
        try:
            self._history.fetch(tips)
        except SandboxError as error:
            raise _without_commits(error) from None

    @contextmanager
    def _one_at_a_time(self) -> Iterator[None]:
        if not self._set.changes:
            yield
            return
        with self._record.lock("lock") as lock:
            lock.acquire()
            yield


def _merged_paths(merges: dict[str, Merged]) -> list[str]:
    return [path for path, merged in merges.items() if merged.content != merged.hosts]


def _without_commits(error: SandboxError) -> SandboxError:
    return SandboxError(
        f"cannot bring the run's commits, as {error}, so nothing was written; put that right, "
        "or add --no-commits"
    )
