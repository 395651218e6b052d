"""Git directories: finding a worktree's own, and those to protect under a writable mount."""

from __future__ import annotations

import os

from .._sys import host, paths

_MAX_DEPTH = 3
_MAX_ENTRIES = 5000


def _pointer(directory: str, name: str, prefix: str = "") -> str | None:
    """The resolved path that one of git's one-line files holds."""
    text = host.read_text(f"{directory}/{name}", 4096).rstrip("\r\n")
    if not text or not text.startswith(prefix) or "\0" in text:
        return None
    return paths.trace(os.path.join(directory, text.removeprefix(prefix)))[0]


def outside_directory(worktree: str) -> str | None:
    """The git directory of a linked worktree or a submodule.

    The `.git` file is the project's own claim, so the directory that it names must point back.
    """
    directory = _pointer(worktree, ".git", "gitdir: ")
    if (
        not directory
        or paths.within(directory, worktree)
        or not os.path.isfile(directory + "/HEAD")
    ):
        return None
    if _pointer(directory, "gitdir") == worktree + "/.git":
        common, _, _ = directory.rpartition("/worktrees/")
        agreed = common == _pointer(directory, "commondir") and os.path.isdir(common + "/objects")
        return common if agreed else None
    for line in host.read_text(directory + "/config").splitlines():
        key, _, value = line.partition("=")
        if key.strip() == "worktree" and os.path.isdir(directory + "/objects"):
            return (
                directory
                if paths.trace(os.path.join(directory, value.strip()))[0] == worktree
                else None
            )
    return None


def directories_of(entry: str) -> tuple[list[str], dict[str, str]]:
    """What git reads through a `.git` directory, file or symlink, and the symlinks on the way.

    The paths are resolved, and need not exist. They are the project's own claim, so they are fit
    only for protecting.
    """
    real, links = paths.trace(entry)
    found = [real]
    for name, prefix in (("", "gitdir: "), ("/commondir", "")):
        text = host.read_text(found[-1] + name, 4096).rstrip("\r\n")
        if text and text.startswith(prefix) and "\0" not in text:
            start = found[-1] if name else os.path.dirname(entry)
            real, more = paths.trace(os.path.join(start, text.removeprefix(prefix)))
            found.append(real)
            links |= more
    return found, links


def common_directory(directory: str) -> str:
    """The git directory that this one shares with other worktrees, or else itself."""
    return directories_of(directory)[0][-1]


def object_format(common: str) -> str:
    settings = host.read_text(common + "/config").replace(" ", "").lower()
    return "sha256" if "objectformat=sha256" in settings else "sha1"


def entries_around(root: str) -> list[str]:
    """Each `.git` above a tree, which may lead into it, and each in its top levels."""
    above = [
        git for directory in paths.ancestors(root) if os.path.lexists(git := directory + "/.git")
    ]
    return sorted(above + _entries_below(root))


def _entries_below(root: str) -> list[str]:
    """The search is bounded, to keep start-up flat."""
    found = []
    level = [root]
    budget = _MAX_ENTRIES
    for depth in range(_MAX_DEPTH + 1):
        found += [git for directory in level if os.path.lexists(git := directory + "/.git")]
        below = []
        if depth == _MAX_DEPTH:
            break
        for directory in level:
            try:
                with os.scandir(directory) as entries:
                    for entry in entries:
                        budget -= 1
                        if budget < 0:
                            break
                        skipped = entry.name in (".git", "node_modules")
                        if not skipped and entry.is_dir(follow_symlinks=False):
                            below.append(entry.path)
            except OSError:
                continue
        level = below
    return found
