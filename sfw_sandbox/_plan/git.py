"""Git folders: finding a worktree's own, and those to protect under a writable mount."""

from __future__ import annotations

import os

from .._sys import host, paths

_MAX_DEPTH = 3
_MAX_ENTRIES = 5000


def _pointer(folder: str, name: str, prefix: str = "") -> str | None:
    """The resolved path that one of git's one-line files holds."""
    text = host.read_text(f"{folder}/{name}", 4096).rstrip("\r\n")
    if not text or not text.startswith(prefix) or "\0" in text:
        return None
    return paths.trace(os.path.join(folder, text.removeprefix(prefix)))[0]


def outside_folder(worktree: str) -> str | None:
    """The git folder of a linked worktree or a submodule.

    The `.git` file is the project's own claim, so the folder that it names must point back.
    """
    folder = _pointer(worktree, ".git", "gitdir: ")
    if not folder or paths.within(folder, worktree) or not os.path.isfile(folder + "/HEAD"):
        return None
    if _pointer(folder, "gitdir") == worktree + "/.git":
        common, _, _ = folder.rpartition("/worktrees/")
        agreed = common == _pointer(folder, "commondir") and os.path.isdir(common + "/objects")
        return common if agreed else None
    for line in host.read_text(folder + "/config").splitlines():
        key, _, value = line.partition("=")
        if key.strip() == "worktree" and os.path.isdir(folder + "/objects"):
            return (
                folder if paths.trace(os.path.join(folder, value.strip()))[0] == worktree else None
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


def entries_around(root: str) -> list[str]:
    """Each `.git` above a tree, which may lead into it, and each in its top levels."""
    above = [git for folder in paths.ancestors(root) if os.path.lexists(git := folder + "/.git")]
    return sorted(above + _entries_below(root))


def _entries_below(root: str) -> list[str]:
    """The search is bounded, to keep start-up flat."""
    found = []
    level = [root]
    budget = _MAX_ENTRIES
    for depth in range(_MAX_DEPTH + 1):
        found += [git for folder in level if os.path.lexists(git := folder + "/.git")]
        below = []
        for folder in level if depth < _MAX_DEPTH else ():
            try:
                with os.scandir(folder) as entries:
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
