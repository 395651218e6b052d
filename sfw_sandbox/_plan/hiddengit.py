"""Keeping git inside from taking a mask for the file itself.

An untracked file is ignored, and git's index is shown with the tracked ones marked as unchanged.
That mark must never reach the host, so an index that the command writes directly goes without.
Wherever git can write, a filter also gives it each hidden file's content from the index.
"""

from __future__ import annotations

from .._sys import paths
from .._wire import layout
from . import gitindex
from .gitconfig import format_setting
from .view import INDEX, Bind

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
_ESCAPES = {ord(char): "\\" + char for char in "\\*?["} | dict.fromkeys(range(33), "[^!-~]")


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

    def add(self, masks: Iterable[Bind]) -> None:
        by_worktree: dict[str, list[Bind]] = {}
        for mask in masks:
            worktree = gitindex.worktree_of(mask.hides)
            if worktree and "/.git/" not in mask.hides[len(worktree) :] + "/":
                by_worktree.setdefault(worktree, []).append(mask)
        for number, (worktree, its_masks) in enumerate(by_worktree.items()):
            self._add_repository(worktree, its_masks, f"{layout.PRIVATE}/git-{number}")

    def _add_repository(self, worktree: str, masks: list[Bind], own: str) -> None:
        directory = gitindex.git_directory(worktree)
        if not (places := self._view.places_of(directory)):
            return
        index = gitindex.Index.read(directory)
        tracked, untracked = [], []
        can_write = self._can_write(places)
        for mask in masks:
            name = mask.hides[len(worktree) + 1 :]
            found = index.tracked_at(name)
            tracked += found
            if not found:
                untracked.append(name)
            elif can_write:  # A filter needs each file to be there, with its mode.
                self._fill(mask, tuple(path[len(name) + 1 :] for path in found))
        settings = {}
        if untracked:
            settings["core.excludesfile"] = self._extended(own, "ignore", untracked, "")
        if tracked and can_write:
            attributes = self._extended(
                own, "attributes", tracked, " filter=sfw-hidden diff=sfw-hidden"
            )
            settings |= _FILTER | {"core.attributesfile": attributes}
        if tracked:
            self._mask_index(directory, tracked)
        self._files[own + "/config"] = "".join(map(format_setting, settings, settings.values()))
        for place in places:
            key = f"includeIf.gitdir:{place.translate(_ESCAPES)}.path"
            self._files["/etc/gitconfig"] += format_setting(key, own + "/config")

    def _can_write(self, places: list[str]) -> bool:
        binds = map(self._view.covering, places)
        is_copied = any(paths.within_any(place, self._copied) for place in places)
        return is_copied or any(bind and bind.writable for bind in binds)

    def _extended(self, own: str, kind: str, names: list[str], ending: str) -> str:
        """A file with the user's own patterns, and then one for each name."""
        lines = "".join(f"\n/{name.translate(_ESCAPES)}{ending}" for name in names)
        self._files[f"{own}/{kind}"] = self._files.get(f"/etc/git/{kind}", "") + lines + "\n"
        return f"{own}/{kind}"

    def _fill(self, mask: Bind, names: tuple[str, ...]) -> None:
        for bind in list(self._view.binds.values()):
            if bind.hides == mask.hides:
                self._view.add(bind.replace(tracked=names))

    def _mask_index(self, directory: str, tracked: list[str]) -> None:
        mask = Bind.mask(directory + "/index", "git's index, which lists hidden files")
        for place in self._view.places_of(mask.hides):
            outer = self._view.covering(place)
            if outer and outer.writable:
                self.writable_indexes[directory] = tracked
            else:
                self._view.add(mask.replace(destination=place, form=INDEX, tracked=tuple(tracked)))
