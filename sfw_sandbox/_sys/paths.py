"""Comparing and resolving absolute paths."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

_MAX_LINKS = 40


def within(path: str, directory: str) -> bool:
    """Whether `path` is `directory` or lies below it."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def within_any(path: str, directories: Iterable[str]) -> bool:
    return (path + "/").startswith(
        tuple([directory.rstrip("/") + "/" for directory in directories])
    )


def overlap(one: str, other: str) -> bool:
    return within(one, other) or within(other, one)


def rebase(path: str, old: str, new: str) -> str:
    """The place under `new` that matches that of `path` under `old`."""
    rest = path[len(old) :].strip("/")
    return f"{new.rstrip('/')}/{rest}" if rest else new


def ancestors(path: str) -> list[str]:
    """The directories above `path`, nearest first, without the root."""
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(len(parts) - 1, 1, -1)]


def is_utf8(path: str) -> bool:
    try:
        os.fsencode(path).decode()
    except UnicodeDecodeError:
        return False
    return True


def read_link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except (OSError, ValueError):
        return None


def trace(
    path: str, link_target: Callable[[str], str | None] = read_link
) -> tuple[str, dict[str, str]]:
    """Resolve a path, and also return each link on the way with its target."""
    links: dict[str, str] = {}
    resolved = ""
    pending = path.split("/")[::-1]
    followed = 0
    while pending:
        name = pending.pop()
        if name == "..":
            resolved = resolved.rpartition("/")[0]
        elif name not in ("", "."):
            step = f"{resolved}/{name}"
            target = link_target(step)
            if target is None:
                resolved = step
                continue
            followed += 1
            if followed > _MAX_LINKS:
                # Never a half-resolved path, which the kernel would go on to follow.
                return "/dev/null/too-many-links", links
            links[step] = target
            resolved = "" if target.startswith("/") else resolved
            pending += target.split("/")[::-1]
    return resolved or "/", links


def note_below(children: dict[str, set[str]], path: str) -> None:
    """Enter a relative path under its directory, and so on up to ""."""
    parent = path.rpartition("/")[0]
    while path and path not in children.setdefault(parent, set()):
        children[parent].add(path)
        path, parent = parent, parent.rpartition("/")[0]
