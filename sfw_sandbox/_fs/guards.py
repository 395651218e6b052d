"""Guards over a finished view: hidden paths, credential stores and git directories."""

from __future__ import annotations

import os

from .._config.caller import KERNEL_DIRECTORIES
from .._sys import paths
from . import git, ownfiles, state
from .masks import Mask
from .mounts import GUARD, Bind
from .stores import credential_stores

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .._config.caller import Caller
    from .view import View


def protected_paths(caller: Caller, tree: str) -> list[str]:
    """The resolved paths, in or near a tree, that nothing from a sandbox is written to unasked."""
    ours = (state.path(), *ownfiles.directories(), *ownfiles.linked_profiles())
    secrets = [paths.trace(path)[0] for path in (*credential_stores(caller), *ours)]
    return [*secrets, *git_directories(tree)]


def git_directories(tree: str) -> list[str]:
    found = [path for entry in git.entries_around(tree) for path in git.directories_of(entry)[0]]
    # A `.git` that names the tree itself would otherwise put all of it out of bounds.
    return [path for path in found if not paths.within(tree, path)]


def guard_of(path: str, guarded: Iterable[str]) -> str | None:
    """The innermost guarded path that holds `path`, or else the `.git` that does, if any."""
    found = [top for top in guarded if paths.within(path, top)]
    if ".git" in path.lower():
        parts = path.lower().split("/")
        if ".git" in parts:
            found.append("/".join(path.split("/")[: parts.index(".git") + 1]))
    return max(found, key=len, default=None)


def hide(view: View, mask: Mask, *, unless_named: bool) -> bool:
    """Mask an existing host path wherever it shows, and drop the unasked mounts below it.

    With `unless_named`, a mount of exactly that path stays, at the one place that was asked for.
    False if nothing had to be masked.
    """
    real = mask.hides
    for bind in view.binds():
        if paths.within(bind.source, real) and not bind.is_fixed:
            del view.mounts[bind.destination]
    # runsc cannot mount on a file that it cannot read, and neither can the command read it.
    if (
        os.path.isfile(real)
        and not os.access(real, os.R_OK)
        and os.stat(real).st_uid != os.getuid()
    ):
        return False
    places = places_to_mask(view, real, unless_named=unless_named)
    # runsc takes only UTF-8. Any other place is masked just after the boot.
    for place in filter(paths.is_utf8, places):
        view.add(mask.replace(destination=place))
    return bool(places)


def places_to_mask(view: View, real: str, *, unless_named: bool) -> list[str]:
    return [
        place
        for place in view.places_of(real)
        if not (unless_named and place in view.mounts and view.mounts[place].is_fixed)
    ]


def hide_kernel_directories(view: View) -> None:
    """A mount of the host's root would bring its /proc along, with every process's variables."""
    for bind in [bind for bind in view.binds() if bind.source == "/"]:
        for directory in KERNEL_DIRECTORIES:
            view.add(Mask(bind.destination + directory, "the host's kernel files", GUARD, ""))


def git_entries(trees: Iterable[str]) -> dict[str, list[str]]:
    """Each `.git` in or above these trees, with the directories that it leads to."""
    entries = [entry for tree in trees for entry in git.entries_around(tree)]
    return {entry: list(filter(os.path.exists, git.directories_of(entry)[0])) for entry in entries}


def protect_git(view: View, entries: dict[str, list[str]]) -> tuple[dict[str, str], list[str]]:
    """Keep git's directories read-only, since git runs what their hooks and settings name.

    Nothing can be bound onto a symlink from outside. So this returns, for each place where `.git`
    is one, the text of a `.git` file for the worker to cover it with; and then any further
    symlinks on the way to a git directory, and missing ones, which the command can replace.
    """
    named = [bind for bind in view.binds() if bind.writable]
    every_directory = [
        real
        for entry, directories in entries.items()
        for real in directories
        if not paths.within(entry, real)  # Or a `.git` could lift every guard by naming the top.
    ]
    covers: dict[str, str] = {}
    replaceable = []
    for entry, directories in entries.items():
        start = paths.trace(entry)[0]
        if any(bind.source == bind.destination == start for bind in named):
            continue  # As with `--rw .git`.
        for real in directories:
            for place in view.writable_places(real):
                # A git directory that was named itself stays writable, with its submodules'.
                outer = view.bind_over(place)
                is_named = outer and paths.within_any(outer.source, every_directory)
                if place not in view.mounts and not is_named:
                    view.add(Bind.of(real, "git directory", GUARD, place))
        wanted, links = git.directories_of(entry)
        for link in [*links, *(path for path in wanted if path not in directories)]:
            places = view.writable_places(link)
            if link == entry:
                target = next(filter(os.path.isdir, directories), start)
                inside = (view.places_of(target) or [target])[0]
                covers |= dict.fromkeys(places, f"gitdir: {inside}\n")
            elif places:
                replaceable.append(link)
    return covers, replaceable


def pin_ancestors(view: View, more: Iterable[str] = ()) -> None:
    """Bind each writable directory above a guard onto itself, so that it cannot be renamed.

    A rename would take the guard along, and let the command put its own file at the old path.
    A project secret loses nothing by that, and `git mv` could not cross the further mounts.
    """
    guards = [
        place
        for place, mount in view.mounts.items()
        if not (mount.writable or (isinstance(mount, Mask) and mount.is_found))
    ]
    for directory in [
        directory for guard in (*guards, *more) for directory in paths.ancestors(guard)
    ]:
        outer = view.bind_over(directory)
        if outer and outer.writable and outer.destination != directory:
            source = paths.rebase(directory, outer.destination, outer.source)
            view.add(Bind.of(source, "holds a protected path", GUARD, directory, writable=True))
