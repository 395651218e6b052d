"""Keeping a sandbox from what later runs trust: profiles, caches, images, and our code."""

import os

from .._config import xdg
from .._config.errors import SandboxError, describe
from .._sys import host, paths
from .mounts import GUARD, Bind
from .view import View

_DIRECTORIES = {
    xdg.profiles: "your profiles",
    xdg.caches: "the kept homes",
    xdg.images: "your images",
}


def directories() -> dict[str, str]:
    """Each with the reason to hide it."""
    found = {}
    for locate, reason in _DIRECTORIES.items():
        try:
            found[locate()] = reason
        except SandboxError:
            continue  # This user has no home.
    return found


def _profile_directory() -> list[str]:
    """Empty for a user who has no home."""
    try:
        return [xdg.profiles()]
    except SandboxError:
        return []


def _profiles() -> list[str]:
    return [f"{top}/{name}" for top in _profile_directory() for name in host.list_directory(top)]


def linked_profiles() -> list[str]:
    """The files that symlinks among the profiles lead to, as in a repository of dotfiles."""
    targets = [paths.trace(entry)[0] for entry in _profiles() if os.path.islink(entry)]
    return list(filter(os.path.isfile, targets))


def check_links(view: View) -> list[str]:
    """A symlink cannot be masked. Returns warnings, where nothing is stored behind it yet."""
    if not view.writable_mounts():
        return []
    warnings = []
    for path in (*directories(), *_profiles()):
        for link in filter(view.writable_places, paths.trace(path)[1]):
            problem = f"{path} is behind the link {link}, which the command can replace"
            if os.path.isfile(path) or host.list_directory(path):
                raise SandboxError(f"{problem}; mount something narrower")
            warnings.append(f"warning: {problem}")
    return warnings


def protect(view: View, *, makes: bool) -> dict[str, str]:
    """Returns the directories that had to be made, since only what exists can be hidden."""
    mounts = view.writable_mounts()
    if not mounts:
        return {}
    linked = linked_profiles()
    profiles = [*linked, *(paths.trace(path)[0] for path in _profile_directory())]
    for bind in mounts:
        if paths.within_any(bind.source, profiles):
            raise SandboxError(
                f"{bind.reason} {bind.source} would let the command write a profile; use --ro"
            )
    for real in linked:
        for place in view.writable_places(real):
            view.add(Bind.of(real, "a profile", GUARD, place))
    made = {}
    for path, reason in directories().items():
        real = paths.trace(path)[0]
        if makes and view.writable_places(real) and not os.path.exists(real):
            try:
                os.makedirs(real, 0o700, exist_ok=True)
            except OSError as error:
                raise SandboxError(
                    f"cannot protect {reason} ({describe(error)}); mount something narrower"
                ) from None
            made[real] = reason
    return made


def protect_programs(view: View, programs: tuple[str, ...]) -> list[str]:
    """Keep read-only what the next run executes on the host. Warns of any that was named itself."""
    warnings = []
    resolved = [view.trace(path)[0] for path in programs] if view.writable_mounts() else []
    for real in resolved:
        for place in view.writable_places(real):
            outer = view.bind_over(place)
            if outer and paths.within_any(outer.source, resolved):
                warnings.append(
                    f"warning: the command can change {real}, which the next run executes outside "
                    "the sandbox; install sfw-sandbox outside the writable mount (pipx, uv tool)"
                )
            else:
                view.add(Bind.of(real, "runs on the host", GUARD, place))
    return warnings[:1]
