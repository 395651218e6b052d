"""Bringing a run's commits to the host's repository.

Git runs only in two directories of ours. One holds the objects from the set, which are hostile.
The other shares the host's objects and branches, and fetches from the first with every check on.
"""

import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .._config.errors import SandboxError, printable
from .._fs import git, gitindex
from .._sys import host
from . import owngit
from .blobs import Blobs
from .changeset import GIT_HISTORY, GIT_REFERENCE, Change, ChangeSet, Node

Commit = dict[str, str]

_HEADS, _TAGS = "refs/heads/", "refs/tags/"
_ID = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")
_LOOSE = re.compile(r"\.git/objects/[0-9a-f]{2}/[0-9a-f]{38,62}")
_PACK = re.compile(r"\.git/objects/pack/[^/]+\.pack")
_IN_SUBMODULE = re.compile(r"\.git/modules/.+/objects/")
_LOCK_SECONDS = 2
_IN_PROGRESS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
_MOST_BRANCHES, _MOST_COMMITS, _LARGEST_LIST = 200, 1000, 16 << 20
_SETTINGS = """[core]
repositoryformatversion = 1
bare = true
logAllRefUpdates = true
hooksPath = /dev/null
[extensions]
objectFormat = {format}
[transfer]
fsckObjects = true
[gc]
auto = 0
[maintenance]
auto = false
"""


class Tip(NamedTuple):
    """Where the run left a reference. One without a `name` on the host is always set aside."""

    label: str
    name: str | None
    commit: str


class History:
    """The part of a set that is git's own work. It has none unless the host has a repository."""

    def __init__(self, found: ChangeSet, blobs: Blobs) -> None:
        self._blobs = blobs
        self._common = found.git_directory or found.directory + "/.git"
        parts = [self._common, self._common + "/objects", self._common + "/refs"]
        is_repository = all(os.path.isdir(part) and not os.path.islink(part) for part in parts)
        self.changes = {
            change.path: change
            for change in (found.changes if is_repository else ())
            if GIT_HISTORY.fullmatch(change.path)
        }
        self._own = gitindex.git_directory(found.directory) if found.git_directory else self._common
        self._own_name = ".git" + self._own.removeprefix(self._common)
        self._others = [change for change in found.changes if _IN_SUBMODULE.match(change.path)]
        self._brought: dict[Tip, list[Commit]] = {}

    @property
    def references(self) -> list[Change]:
        """The changes that `bring` takes the place of."""
        return [change for path, change in self.changes.items() if GIT_REFERENCE.fullmatch(path)]

    def settled_by(self, tips: list[Tip], *, with_tags: bool) -> list[Change]:
        """What has done its job once these are brought, and follows the host from then on.

        An index that went with the run's commits would later undo the host's own.
        """
        head, index = (self.changes.get(f"{self._own_name}/{name}") for name in ("HEAD", "index"))
        found = [c for c in self.references if with_tags or not c.path.startswith(".git/" + _TAGS)]
        if head and not self._detached():
            return found  # The run is on a branch of its own, and stays there.
        has_moved = any(tip.name or tip.label == "detached" for tip in tips)
        return found + [change for change in (head, index) if change and has_moved]

    def left_behind(
        self, is_done: Callable[[Change], bool], selected: list[Change], *, with_tags: bool
    ) -> list[dict[str, str]]:
        """The work in git's directory that a plain `apply` does not bring."""
        tags = [
            path.removeprefix(".git/" + _TAGS)
            for path, change in self.changes.items()
            if path.startswith(".git/" + _TAGS) and change.new and change.new.type == "file"
            if not (with_tags or is_done(change))
        ]
        found = {}
        if tags:
            found[".git/refs/tags"] = f"to bring {', '.join(tags[:5])}, add --only '*' --only .git"
        taken = {change.path for change in selected}
        if any(change.path not in taken and not is_done(change) for change in self._others):
            found[".git/modules"] = (
                "it has commits of a submodule, which the project's may refer to; to bring them, "
                "add --only '*' --only .git/modules"
            )
        return [{"path": path, "reason": reason} for path, reason in found.items()]

    def _text(self, node: Node | None) -> str:
        is_readable = node and node.type == "file" and node.content and node.size < _LARGEST_LIST
        return os.fsdecode(self._blobs.content(node.content)) if node and is_readable else ""

    def _values(self, side: Callable[[Change], Node | None]) -> dict[str, str]:
        packed = self.changes.get(".git/packed-refs")
        lines = self._text(side(packed)).splitlines() if packed else ()
        values = {name: commit for commit, _, name in (line.partition(" ") for line in lines)}
        for path, change in self.changes.items():
            if path.startswith(".git/refs/") and (text := self._text(side(change))):
                values[path.removeprefix(".git/")] = text.strip()
        return values

    def tips(self, is_done: Callable[[Change], bool], *, with_tags: bool = False) -> list[Tip]:
        """`is_done` tells a change that was applied before, which must not come back."""
        head = self.changes.get(self._own_name + "/HEAD")
        found = self._detached() if head and not is_done(head) else []
        if all(map(is_done, self.references)) and not found:
            return []
        if any(path.startswith(".git/reftable") for path in self.changes):
            raise SandboxError("the repository keeps its branches in a reftable")
        old = self._values(lambda change: change.old)
        for name, commit in self._values(lambda change: change.new).items():
            change = self.changes.get(".git/" + name) or self.changes[".git/packed-refs"]
            if (old.get(name) == commit and not change.stale) or is_done(change):
                continue
            if name == "refs/stash":
                stashes = enumerate(dict.fromkeys([commit, *self._new_stashes()]))
                found += [Tip(f"stash-{n}" if n else "stash", None, each) for n, each in stashes]
            elif name.startswith(_HEADS) or (with_tags and name.startswith(_TAGS)):
                found.append(Tip(name.removeprefix(_HEADS).removeprefix("refs/"), name, commit))
        if len(found) > _MOST_BRANCHES:
            raise SandboxError(f"the run changed over {_MOST_BRANCHES} branches")
        return [tip for tip in found if _ID.fullmatch(tip.commit)]

    def _new_stashes(self) -> list[str]:
        """The latest first. All but that one are only in the log."""
        if not (log := self.changes.get(".git/logs/refs/stash")):
            return []
        old, new = (re.findall(r"(?m)^\w+ (\w+) ", self._text(node)) for node in (log.old, log.new))
        return sorted(set(new) - set(old), key={c: -n for n, c in enumerate(new)}.__getitem__)

    def _detached(self) -> list[Tip]:
        head = self.changes.get(self._own_name + "/HEAD")
        commit = self._text(head and head.new).strip()
        return [Tip("detached", None, commit)] if _ID.fullmatch(commit) else []

    @contextmanager
    def opened(self, tips: list[Tip]) -> Iterator[None]:
        """The methods below work within this."""
        with tempfile.TemporaryDirectory(prefix="sfw-git-") as directory:
            self._theirs, self._hosts = directory + "/set", directory + "/host"
            if tips:
                self._share_hosts()
                self._unpack(tips)
            yield

    def _begin(self, directory: str, head: str, files: dict[str, str]) -> None:
        kind = git.object_format(self._common)
        files |= {"HEAD": head, "config": _SETTINGS.format(format=kind)}
        if shallow := host.read_text(self._common + "/shallow", _LARGEST_LIST):
            files["shallow"] = shallow
        for name, text in files.items():
            os.makedirs(os.path.dirname(f"{directory}/{name}"), exist_ok=True)
            with open(f"{directory}/{name}", "wb") as file:
                file.write(os.fsencode(text))

    def _share_hosts(self) -> None:
        self._head = host.read_text(self._own + "/HEAD", 4096)
        self._begin(self._hosts, self._head, {"logs/.keep": ""})
        links = {name: f"{self._common}/{name}" for name in ("objects", "refs", "packed-refs")}
        links |= {"logs/refs": self._common + "/logs/refs", "logs/HEAD": self._own + "/logs/HEAD"}
        links |= {os.path.basename(p): p for p in host.matches(self._own, "sharedindex.*")}
        for name, target in links.items():
            if os.path.exists(target) and not os.path.islink(target):
                os.symlink(target, f"{self._hosts}/{name}")
        listed = owngit.run(self._hosts, "for-each-ref", "--format=%(objectname) %(refname)")
        lines = os.fsdecode(listed.stdout).splitlines()
        self._known = {name: commit for commit, _, name in (line.partition(" ") for line in lines)}

    def _unpack(self, tips: list[Tip]) -> None:
        """Of the set's files, only loose objects and the bare packs are taken."""
        files = {f"{_HEADS}{number}": tip.commit + "\n" for number, tip in enumerate(tips)}
        files["objects/info/alternates"] = self._hosts + "/objects\n"
        self._begin(self._theirs, f"ref: {_HEADS}0\n", files)
        for number, (path, change) in enumerate(self.changes.items()):
            is_pack = _PACK.fullmatch(path)
            if change.new and change.new.type == "file" and (is_pack or _LOOSE.fullmatch(path)):
                name = f"objects/pack/{number}.pack" if is_pack else path.removeprefix(".git/")
                os.makedirs(os.path.dirname(f"{self._theirs}/{name}"), exist_ok=True)
                with open(f"{self._theirs}/{name}", "wb") as file:
                    file.writelines(self._blobs.chunks(change.new.content))
                if is_pack:
                    owngit.run(self._theirs, "index-pack", name, check=False)

    def listed(self, tips: list[Tip]) -> list[Commit]:
        """Those that the host does not have, each under the first branch that holds it."""
        had = list(self._known.values()) if tips else []
        for tip in sorted(tips, key=lambda tip: (not self._is_current(tip), tip.name is None)):
            wanted = "".join([tip.commit + "\n", *(f"^{commit}\n" for commit in had)])
            words = ("log", f"-{_MOST_COMMITS}", "--format=%H %<(200,trunc)%s", "--stdin")
            lines = os.fsdecode(owngit.run(self._theirs, *words, input=wanted.encode()).stdout)
            self._brought[tip] = [
                {"id": commit, "branch": tip.label, "subject": subject.rstrip(" ")}
                for commit, _, subject in (line.partition(" ") for line in lines.split("\n")[:-1])
            ]
            had.append(tip.commit)
        return [commit for commits in self._brought.values() for commit in commits]

    def fetch(self, tips: list[Tip]) -> None:
        """Bring the objects. No branch leads to them yet, so this changes nothing."""
        if tips:
            names = [f"{_HEADS}{number}" for number in range(len(tips))]
            owngit.run(self._hosts, "fetch", "--quiet", "--no-tags", self._theirs, *names)
            self.listed(tips)
        for tip in tips:
            self._check(tip)

    def _check(self, tip: Tip) -> None:
        """All that could stop `bring`, which comes after the files are written."""
        kind = owngit.run(self._hosts, "cat-file", "-t", tip.commit).stdout.strip()
        is_named = not owngit.run(
            self._hosts, "check-ref-format", _HEADS + tip.label, check=False
        ).returncode
        if not (is_named and (kind == b"commit" or (tip.name or "").startswith(_TAGS))):
            raise SandboxError(f"{printable(tip.label)} is not a valid branch")
        if self._is_current(tip) and not self._is_index_free():
            raise SandboxError(f"another git holds {printable(self._own)}/index.lock")

    def _is_index_free(self) -> bool:
        """An editor's `git status` takes the lock for a moment."""
        deadline = time.monotonic() + _LOCK_SECONDS
        while os.path.lexists(self._own + "/index.lock"):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        return True

    def bring(self, tips: list[Tip], set_id: str, *, moves_current: bool) -> list[Commit]:
        """Move each branch forward, or else make one beside it. Each commit names where it is."""
        found = []
        for tip in tips:
            now = self._known.get(tip.name or "")
            if (now and self._is_ancestor(tip.commit, now)) or not (tip.name or self._brought[tip]):
                continue
            may_move = moves_current or not self._is_current(tip)
            branch = tip.label if may_move and self._advance(tip) else self._put_aside(tip, set_id)
            found += [commit | {"branch": branch} for commit in self._brought[tip]]
        return found

    def _is_current(self, tip: Tip) -> bool:
        return self._head.strip() == f"ref: {tip.name}"

    def _is_ancestor(self, older: str, newer: str) -> bool:
        words = ("merge-base", "--is-ancestor", older, newer)
        return not owngit.run(self._hosts, *words, check=False).returncode

    def _advance(self, tip: Tip) -> bool:
        now = self._known.get(tip.name or "", "")
        if not tip.name or self._is_in_use(tip):
            return False
        if now and (tip.name.startswith(_TAGS) or not self._is_ancestor(now, tip.commit)):
            return False
        if not self._is_current(tip):
            return self._update(tip.name, tip.commit, now)
        # The index moves along, which git refuses if the user has staged one of those files.
        if not self._move_index(now, tip.commit):
            return False
        is_moved = self._update(tip.name, tip.commit, now)
        if now and not is_moved:
            self._move_index(tip.commit, now)
        return is_moved

    def _is_in_use(self, tip: Tip) -> bool:
        """Whether another worktree is on that branch, or this one is in a merge or a rebase."""
        others = {self._common, *host.matches(self._common, "worktrees/*")} - {self._own}
        heads = [host.read_text(other + "/HEAD").strip() for other in others]
        heads += [
            "ref: " + host.read_text(f"{directory}/{kind}/head-name").strip()
            for directory in (self._own, *others)
            for kind in _IN_PROGRESS[-2:]
        ]
        is_busy = any(os.path.lexists(f"{self._own}/{name}") for name in _IN_PROGRESS)
        return f"ref: {tip.name}" in heads or (is_busy and self._is_current(tip))

    def _move_index(self, old: str, new: str) -> bool:
        empty = ("hash-object", "-t", "tree", "--stdin")
        old = old or owngit.run(self._hosts, *empty).stdout.decode().strip()
        words, index = ("read-tree", "-m", "-i", old, new), self._own + "/index"
        for _ in range(3):
            done = owngit.run(self._hosts, *words, check=False, GIT_INDEX_FILE=index)
            if b"index.lock" not in done.stderr or not self._is_index_free():
                break
        return not done.returncode

    def _update(self, name: str, new: str, old: str) -> bool:
        words = ("update-ref", "--no-deref", "-m", "sfw-sandbox apply", name, new, old)
        if is_moved := not owngit.run(self._hosts, *words, check=False).returncode:
            self._known[name] = new
        return is_moved

    def _put_aside(self, tip: Tip, set_id: str) -> str:
        start = f"sandbox/{set_id.replace('.', '-')}/"
        for branch in (start + tip.label, start + tip.commit[:12]):
            now = self._known.get(_HEADS + branch, "")
            is_free = not now or self._is_ancestor(now, tip.commit)
            if is_free and self._advance(Tip(branch, _HEADS + branch, tip.commit)):
                return branch
        raise SandboxError(f"cannot make the branch {branch}; rename any that is in its way")
