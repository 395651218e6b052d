"""Starting a run from a change set that is kept: `--continue` and `--from`."""

import os
import time
from collections import Counter
from collections.abc import Iterator

from .._config.errors import ConflictError, SandboxError, describe, printable
from .._config.result import Result
from .._fs.hiding import Judge
from .._runsc.plan import Plan
from .._store.records import Fields, Record
from .._store.registry import Registry
from .._sys import host, paths
from . import stored, times
from .blobs import Blobs
from .changeset import GIT_INDEX, Change, ChangeSet, in_order, is_directory
from .hosttree import HostTree
from .indexmarks import IndexMarks
from .journal import Contents, Journal
from .link import Link, Order, file_orders
from .merging import Merged
from .preflight import above, listed
from .standing import Standing
from .storage import Storage

# In one order, which the worker holds in memory.
_MOST_PLANTED = 4 << 20


class Base:
    """`changes` are those that the host does not have yet, merged with its own where need be."""

    def __init__(self, plan: Plan) -> None:
        assert plan.base and plan.boot.workspace
        self.began = time.time_ns()
        self._workspace = plan.boot.workspace
        self._record = Registry().record(plan.base)
        self.id = self._record.id
        found, self._listing = stored.borrow(self._record, Record.read, self._workspace.directory)
        self._blobs = Blobs(self._record.path)
        # A secret that the set leaves alone is for the next run to judge, which may show it.
        self.secrets = [change.path for change in found.changes if change.path in found.secrets]
        self.hidden = [p for p in found.hidden if p not in found.secrets or p in self.secrets]
        self.undone = found.undone
        self._marks = IndexMarks(self._workspace, plan.boot.masks())
        self.changes: list[Change] = []
        self.put_back: list[Change] = []
        self.touched: list[Change] = []
        self._merged: dict[str, Merged] = {}
        self._dropped: set[str] = set()
        self.notices = []
        if not found.changes:
            self.notices.append(
                f"{self.id} changed nothing, so this run starts afresh; for an earlier set, see "
                "`sfw-sandbox ps` and add --from ID"
            )
        try:
            if found.incomplete:
                raise self._refusal(
                    f"it is incomplete ({found.incomplete})", "name another with --from"
                )
            if found.directory == self._workspace.directory:
                self._take(plan, found)
            elif found.changes:
                raise self._refusal(
                    f"it is for {found.directory}", "change to that directory, or add --repo"
                )
        except BaseException:
            self.close()
            raise

    def _take(self, plan: Plan, found: ChangeSet) -> None:
        def is_hidden(path: str) -> bool:
            real = self._workspace.path_of(path)
            return paths.within_any(real, masked) or bool(judge.mask_for(real))

        judge = Judge(plan.boot.guards.hiding)
        masked = [mask.hides for mask in plan.boot.masks() if mask.keeps_out]
        try:
            with HostTree.open(found.directory, self._workspace.git_directory) as tree:
                found = Standing(self._record, found).with_put_back(tree)
                self.put_back = list(found.put_back)
                standing = Standing(self._record, found)
                self.changes, self._merged, outdated = standing.go_on(tree, is_hidden)
                self._dropped = {c.path for c in found.changes} - {c.path for c in self.changes}
                covered = self._check_mounts(plan, found)
                if outdated:
                    raise self._conflict(outdated)
                self.touched = [
                    change
                    for change in found.touched
                    if not (change.path + "/").startswith(covered) and times.is_due(change, tree)
                ]
        except OSError as error:
            raise self._refusal(describe(error), "check the rights in the project") from None
        if merged := [path for path in self._merged if not GIT_INDEX.fullmatch(path)]:
            self.notices.append(f"merged the host's edits into {listed(merged)}")

    def _check_mounts(self, plan: Plan, found: ChangeSet) -> tuple[str, ...]:
        """Returns the paths that mounts cover, each with a slash."""
        directory, git_directory = found.directory, found.git_directory
        if git_directory != self._workspace.git_directory and any(
            paths.within(change.path, ".git") for change in self.changes
        ):
            raise self._refusal("its git directory is not mounted as it was", "use the same mounts")
        pointer = directory + "/.git" if git_directory else None
        # Restoring into such a mount would write to the host, or lose that part.
        covered = tuple(
            paths.rebase(bind.destination, top, name).strip("/") + "/"
            for top, name in ((directory, "/"), (git_directory, "/.git"))
            for bind in plan.boot.mounts
            if top and bind.is_fixed and paths.within(bind.destination, top)
            if bind.destination not in (top, pointer)
        )
        for path, *_ in self.changes if covered else ():
            if (path + "/").startswith(covered):
                raise self._refusal(
                    f"a mount covers its {path}", "drop that mount, or apply it first"
                )
        return covered

    def _conflict(self, outdated: list[str]) -> ConflictError:
        refusal = self._refusal(
            f"{listed(outdated)} changed on the host too, in a way that cannot be merged",
            f"take the rest with `sfw-sandbox apply {self.id} --exclude PATH` and go on with "
            f"--cow; `sfw-sandbox diff {self.id}` still has the set's version",
        )
        return ConflictError(str(refusal), outdated)

    def _refusal(self, why: str, fix: str) -> SandboxError:
        return SandboxError(f"cannot go on from {self.id}: {printable(why)}; {fix}")

    def share_content(self, blobs: Blobs) -> None:
        blobs.inherit(self._blobs)
        for merged in self._merged.values():
            blobs.add([merged.hosts])
            blobs.add([merged.content])

    def restore(self, link: Link) -> None:
        """Put the changes into a new sandbox."""
        for merged in self._merged.values():
            self._blobs.hold(merged.content)
        failures, _ = link.give(self._orders(self._blobs))
        needed = {change.path for change in self.changes if change.new}
        for path in filter(needed.__contains__, failures):
            why = f"{path}: {os.strerror(failures[path])}"
            raise self._refusal(why, "free some space, or move that path aside on the host")

    def _orders(self, blobs: Blobs) -> Iterator[Order]:
        """What is in the way goes first. Whatever else a deleted directory holds is the host's."""
        for change in reversed(self.changes):
            if change.new is None:
                yield "remove", os.fsencode(change.path), False
        first_names: dict[object, bytes] = {}
        planted = self._small_files_in_new_directories()
        done = {change.path for changes in planted.values() for change in changes}
        for path, _, new, _, mtime, *_ in self.changes:
            if new is None or path in done:
                continue
            name = os.fsencode(path)
            if path in planted:
                if path.rpartition("/")[0] not in planted:
                    yield "put_directory", name, new.mode, False
                yield "plant", name, new.mode, [_seed(change, blobs) for change in planted[path]]
            elif is_directory(new):
                yield "put_directory", name, new.mode, False
            elif new.type == "link":
                yield "put_link", name, os.fsencode(new.content), mtime or 0
            elif new.link_group and first_names.setdefault(new, name) != name:
                yield "put_hard_link", name, first_names[new]
            else:
                chunks = self._marks.added(path, new.size, blobs.chunks(new.content))
                yield from file_orders(path, new.mode, mtime or 0, chunks)
        # Last, and innermost first, since each step disturbs the time of the directory above it.
        directories = [change for change in self.changes if is_directory(change.new)]
        timed = reversed(in_order([*directories, *self.touched]))
        yield "set_times", [(os.fsencode(change.path), change.mtime or 0) for change in timed]

    def _small_files_in_new_directories(self) -> dict[str, list[Change]]:
        found: dict[str, list[Change]] = {}
        sizes = Counter[str]()
        for change in self.changes:
            parent, new = change.path.rpartition("/")[0], change.new
            if change.old or not new:
                continue
            if is_directory(new):
                found[change.path] = []
            is_plain = parent in found and new.type == "file" and not new.link_group
            if is_plain and sizes[parent] + new.size < _MOST_PLANTED:
                sizes[parent] += new.size
                found[parent].append(change)
        return found

    def lend_review(self, record: Record) -> None:
        """What `diff` has not shown of this set is still unseen in the next."""
        if (shown := last_review(self._record)) is not None:
            kept = {path: node for path, node in shown.items() if path not in self._dropped}
            Journal(record.path).note_review(kept)

    def close(self) -> None:
        if self._listing:
            self._listing.close()


def _seed(change: Change, blobs: Blobs) -> tuple[bytes, int, int, bytes]:
    assert change.new
    leaf = os.fsencode(change.path.rpartition("/")[2])
    return leaf, change.new.mode, change.mtime or 0, blobs.content(change.new.content)


def last_review(record: Record) -> Contents | None:
    """What `diff` last showed of this set, or else of the nearest one that it went on from."""
    reviews = (Journal(each.path).reviewed() for each, _ in reversed(stored.stack(record)))
    return next((shown for shown in reviews if shown is not None), None)


def store_without(record: Record, found: ChangeSet, outdated: list[str]) -> str:
    """Store a copy of a set that lacks these paths and all below them. Returns its id."""
    # Half of git's files would make a broken repository.
    tops = {".git" if paths.within(path, ".git") else path for path in outdated}
    changes = [c for c in found.changes if tops.isdisjoint([c.path, *above(c.path)])]
    # A directory cannot give way to a file while the host's version of something in it stays.
    holders = {directory for path in tops for directory in above(path)}
    changes = [c for c in changes if c.path not in holders or is_directory(c.new)]
    rest = found._replace(changes=changes)

    def populate(directory: str) -> None:
        storage = Storage(directory)
        storage.blobs.inherit(Blobs(record.path))
        storage.commit(rest)

    fields: Fields = {"id": host.new_id(), "kind": "changes", "command": [], "cow": True}
    fields |= {"directory": record.read()["directory"], "project": found.directory}
    copy = Registry().claim(fields | {"base": record.id, "started_at": time.time()}, populate)
    assert copy
    try:
        if (shown := last_review(record)) is not None:
            Journal(copy.path).note_review(shown)
        copy.end(Result("exited", 0, id=copy.id, changes=rest.summary(copy.id)))
    finally:
        copy.release()
    return copy.id
