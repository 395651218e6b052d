"""Keeping git inside from taking a mask for the file itself.

An untracked file is ignored, and git's index is shown with the tracked ones marked as unchanged.
That mark must never reach the host, so an index that the command writes directly goes without.
Wherever git can write, a filter also gives it each hidden file's content from the index.
"""

from __future__ import annotations

import os

from .._sys import host, paths
from .._wire import layout
from . import git, gitindex, guards
from .gitconfig import format_setting
from .masks import EXCLUDE, GLOB_ESCAPES, INDEX, Mask, patterns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .view import View

_FILTER = {
    "filter.sfw-hidden.clean": "git cat-file blob :0:%f",
    "filter.sfw-hidden.smudge": "cat",
    "filter.sfw-hidden.required": "true",
    # `git diff` asks no filter about an empty file.
    "diff.sfw-hidden.command": "true",
}


def _by_worktree(masks: Iterable[Mask]) -> dict[str, dict[str, Mask]]:
    """Each repository's masks, by their names in it."""
    found: dict[str, dict[str, Mask]] = {}
    for mask in masks:
        worktree = gitindex.worktree_of(mask.hides)
        if worktree and "/.git/" not in mask.hides[len(worktree) :] + "/":
            found.setdefault(worktree, {})[mask.hides[len(worktree) + 1 :]] = mask
    return found


def _index_mask(directory: str, tracked: Iterable[str]) -> Mask:
    mask = Mask.of(directory + "/index", "git's index, which lists hidden files")
    return mask.replace(form=INDEX, names=tuple(tracked))


def _exclude_mask(directory: str, untracked: Iterable[str]) -> Mask:
    common = git.common_directory(directory)
    mask = Mask.of(paths.trace(common + "/info/exclude")[0], "git's list of what to ignore")
    return mask.replace(form=EXCLUDE, names=tuple(untracked))


def for_running_sandbox(view: View, masks: Iterable[Mask], *, is_copied: bool) -> list[Mask]:
    """Masks on git's own files, since its settings inside are fixed at the boot."""
    found = []
    for worktree, named in _by_worktree(masks).items():
        directory = gitindex.git_directory(worktree)
        index = gitindex.Index.read(directory)
        tracked = {name: index.tracked_at(name) for name in named}
        found.append(_exclude_mask(directory, (name for name in named if not tracked[name])))
        if not (is_copied or view.writable_places(directory)):
            found.append(_index_mask(directory, (n for names in tracked.values() for n in names)))
    return [mask for mask in found if mask.names and _can_be_masked(view, mask)]


def _can_be_masked(view: View, mask: Mask) -> bool:
    """Git's directory is the project's own claim, so it must not lead to a file of another kind."""
    is_gits = mask.hides.endswith(("/index", "/info/exclude"))
    return is_gits and os.path.isfile(mask.hides) and bool(view.places_of(mask.hides))


class HiddenFromGit:
    """It adds to the `view`, and to git's generated `files`.

    writable_indexes: the git directories that the command writes on the host, each with the
    hidden names in its index.
    """

    def __init__(self, view: View, files: dict[str, str], copied: Iterable[str]) -> None:
        self._view = view
        self._files = files
        self._copied = list(copied)
        self.writable_indexes: dict[str, list[str]] = {}

    def add(self, masks: Iterable[Mask]) -> None:
        for number, (worktree, named) in enumerate(_by_worktree(masks).items()):
            self._add_repository(worktree, named, f"{layout.PRIVATE}/git-{number}")

    def _add_repository(self, worktree: str, named: dict[str, Mask], own: str) -> None:
        directory = gitindex.git_directory(worktree)
        if not (places := self._view.places_of(directory)):
            return
        index = gitindex.Index.read(directory)
        tracked, untracked = [], []
        can_write = self._can_write(places)
        for name, mask in named.items():
            found = index.tracked_at(name)
            tracked += found
            if not found:
                untracked.append(name)
            elif can_write:  # A filter needs each file to be there, with its mode.
                self._fill(mask, tuple(path[len(name) + 1 :] for path in found))
        settings = {}
        if untracked:
            settings["core.excludesfile"] = self._extended(own, "ignore", untracked, "")
            self._outrank_own_ignore_file(directory, untracked)
        if tracked and can_write:
            attributes = self._extended(
                own, "attributes", tracked, " filter=sfw-hidden diff=sfw-hidden"
            )
            settings |= _FILTER | {"core.attributesfile": attributes}
        if tracked:
            self._mask_index(directory, tracked)
        self._files[own + "/config"] = "".join(map(format_setting, settings, settings.values()))
        for place in places:
            key = f"includeIf.gitdir:{place.translate(GLOB_ESCAPES)}.path"
            self._files["/etc/gitconfig"] += format_setting(key, own + "/config")

    def _can_write(self, places: list[str]) -> bool:
        is_copied = any(paths.within_any(place, self._copied) for place in places)
        return is_copied or any(map(self._view.is_writable, places))

    def _extended(self, own: str, kind: str, names: list[str], ending: str) -> str:
        """A file with the user's own patterns, and then one for each name."""
        users = self._files.get(f"/etc/git/{kind}", "")
        self._files[f"{own}/{kind}"] = users + patterns(names, ending)
        return f"{own}/{kind}"

    def _outrank_own_ignore_file(self, directory: str, untracked: list[str]) -> None:
        """A repository that names its own takes no notice of ours."""
        common = git.common_directory(directory)
        if "excludesfile" in host.read_text(common + "/config").lower():
            mask = _exclude_mask(directory, untracked)
            if _can_be_masked(self._view, mask):
                guards.hide(self._view, mask, unless_named=False)

    def _fill(self, mask: Mask, names: tuple[str, ...]) -> None:
        for mount in list(self._view.mounts.values()):
            if isinstance(mount, Mask) and mount.hides == mask.hides:
                self._view.add(mount.replace(names=names))

    def _mask_index(self, directory: str, tracked: list[str]) -> None:
        mask = _index_mask(directory, tracked)
        for place in self._view.places_of(mask.hides):
            if self._view.is_writable(place):
                self.writable_indexes[directory] = tracked
            else:
                self._view.add(mask.replace(destination=place))
