"""What is hidden: as rules, which hold for as long as a sandbox runs, and for one path."""

from __future__ import annotations

import os
import stat

from .._config.errors import SandboxError
from .._config.value import Value
from .._sys import host, paths
from . import gitindex, search, secretnames
from .masks import EMPTY, LARGEST_SETTINGS, REDACTED, Mask

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    # A directory, a regular expression for paths from there, and False if it was negated.
    Pattern = tuple[str, str, bool]
    from collections.abc import Iterable

    from .._config.caller import Caller

_LARGEST_TRACKED = 32 << 20
_START_OF_KEY = 64 * 1024
_CLOSED = "closed to the search for secrets"


class Selector(Value):
    """What `--hide` or `--show` names: resolved paths, and patterns."""

    paths: Sequence[str] = ()
    patterns: Sequence[Pattern] = ()

    def selects(self, path: str, *, is_directory: bool = False) -> bool:
        if paths.within_any(path, self.paths):
            return True
        for base, expression, is_included in reversed(self.patterns):
            import re

            relative = path[len(base) :].lstrip("/") + "/" * is_directory
            if paths.within(path, base) and path != base and re.match(expression, relative, re.S):
                return is_included
        return False


class Hiding(Value):
    """trees: where project secrets are looked for. stores: other secrets, each with its reason.
    installed: those of `stores` that came with a toolchain, each with the form of its mask.
    has_root: whether the command can read those of the caller's files that the caller cannot.
    """

    trees: Sequence[str] = ()
    stores: Mapping[str, str] = {}
    installed: Mapping[str, str] = {}
    hidden: Selector = Selector()
    shown: Selector = Selector()
    has_root: bool = False

    @property
    def is_watched(self) -> bool:
        """Whether the host could put anything to hide where the sandbox sees it."""
        return bool(self.trees or self.stores or self.hidden.paths)

    def is_closed(self, path: str) -> bool:
        """Whether only the command could look into it."""
        if not self.has_root:
            return False
        needed = os.R_OK | (os.X_OK if os.path.isdir(path) else 0)
        status = None if os.access(path, needed) else host.status(path)
        return bool(status and status.st_uid == os.geteuid())

    def asks_for(self, mask: Mask) -> bool:
        """Whether the user wants this hidden, even where a mount names it."""
        return self.hidden.selects(mask.hides, is_directory=mask.is_directory)


class Judge:
    """It remembers git's indexes, so make one for each look at the host."""

    def __init__(self, rules: Hiding) -> None:
        self._rules = rules
        self._indexes: dict[str, gitindex.Index] = {}
        self._settings_left = 2 * LARGEST_SETTINGS

    def suspects(self, directory: str, files: list[str], directories: list[str]) -> list[str]:
        """The paths in a listing that are worth asking about."""
        if not (files or self._rules.hidden.patterns):
            return []
        candidates = secretnames.candidates(files) + secretnames.in_git_directory(directory, files)
        found = [f"{directory}/{name}" for name in candidates]
        if self._rules.hidden.patterns:
            for names, is_directory in ((files, False), (directories, True)):
                found += (
                    path
                    for name in names
                    if self._rules.hidden.selects(
                        path := f"{directory}/{name}", is_directory=is_directory
                    )
                )
        return sorted(set(found))

    def mask_for(self, path: str, known_as: str = "") -> Mask | None:
        """The mask that a path needs, at its own place. A symlink passes that on to its target.

        With `known_as`, the file is judged as if it had that path.
        """
        rules = self._rules
        is_named = known_as or path in rules.stores or path in rules.hidden.paths
        real = paths.trace(path)[0] if is_named or os.path.islink(path) else path
        try:
            mode = os.lstat(real).st_mode
        except PermissionError:
            closed = next(filter(rules.is_closed, paths.ancestors(real)), None)
            return Mask.of(closed, _CLOSED).replace(is_found=True) if closed else None
        except OSError:
            return None
        is_directory = stat.S_ISDIR(mode)
        if not (is_directory or stat.S_ISREG(mode)):
            return None
        if path in rules.hidden.paths:
            return Mask.of(real, "--hide")
        if path in rules.stores:
            mask, form = Mask.of(real, rules.stores[path]), rules.installed.get(path)
            return mask.replace(form=form, is_found=True) if form else mask
        if real != path and not paths.within_any(real, rules.trees):
            return None  # A project's symlink must not mask the system.
        if rules.hidden.selects(path, is_directory=is_directory):
            return Mask.of(real, "--hide")
        if not paths.within_any(path, rules.trees):
            return None
        name = known_as or path
        if any(map(rules.shown.selects, {path, real, name})):
            return None
        if rules.is_closed(real) and (is_directory or secretnames.kind_of(name)):
            return Mask.of(real, _CLOSED).replace(is_found=True)
        if is_directory:
            return None
        # Git's files are known by their neighbours, which a command may have removed since.
        kind = secretnames.kind_of(name) or ("settings" if known_as else None)
        if not (kind and (form := self._form_of_secret(real, name, kind))):
            return None
        reason = "a project secret" if form == EMPTY else "shown without its credentials"
        mask = Mask.of(real, reason)
        return mask.replace(form=form, is_found=True, known_as=name if name != real else "")

    def _form_of_secret(self, real: str, known_as: str, kind: str) -> str | None:
        if kind == "log":
            return _form_of_log(real, known_as)
        content = host.read_bytes(real, LARGEST_SETTINGS + 1)
        is_whole = len(content) <= LARGEST_SETTINGS
        if kind == "key" and not secretnames.holds_key(content[:_START_OF_KEY]):
            return None
        if kind == "settings" and is_whole and not secretnames.may_hold_credentials(content):
            return None
        index, name = self._index_for(real)
        is_tracked = bool(index and index.tracked_at(name))
        # The content counts and not the name, since users type real secrets into tracked samples.
        if index and is_tracked and index.holds(name, host.read_bytes(real, _LARGEST_TRACKED)):
            return None
        if is_whole and (kind == "settings" or (kind == "env" and is_tracked)):
            return self._form_of_settings(known_as, content)
        return EMPTY

    def _form_of_settings(self, known_as: str, content: bytes) -> str | None:
        # A crafted file is slow to scan, and no limit of the run's holds yet.
        self._settings_left -= len(content)
        if self._settings_left < 0:
            return EMPTY
        return REDACTED if search.without_credentials(known_as, content) != content else None

    def _index_for(self, real: str) -> tuple[gitindex.Index | None, str]:
        worktree = gitindex.worktree_of(real)
        if worktree is None or "/.git/" in real[len(worktree) :]:
            return None, ""
        if worktree not in self._indexes:
            self._indexes[worktree] = gitindex.Index.read(gitindex.git_directory(worktree))
        return self._indexes[worktree], real[len(worktree) + 1 :]


def _form_of_log(real: str, known_as: str) -> str | None:
    content = host.read_bytes(real, _LARGEST_TRACKED)
    if not secretnames.may_hold_login_in_url(content):
        return None
    from .redaction import without_credentials

    lines = b"\n".join(line for line in content.split(b"\n") if b"://" in line)
    is_clean = len(lines) <= LARGEST_SETTINGS and without_credentials(known_as, lines) == lines
    return None if is_clean else REDACTED


_WILDCARDS = frozenset("*?[")


def parse_selector(entries: Iterable[object], flag: str, caller: Caller, top: str) -> Selector:
    """Text that names a path is that path. Any other is also a pattern, as in `.gitignore`.

    A pattern without a slash matches at any depth of `top`, and one with a slash starts from the
    working directory.
    """
    literal, patterns = [], []
    for text in map(str, entries):
        path, has_wildcard = caller.absolute(text), not _WILDCARDS.isdisjoint(text)
        literal.append(paths.trace(path)[0])
        is_plain_name = "/" not in text.rstrip("/")
        # With a wildcard it is a pattern in any case, or a project could plant a file of that name.
        if has_wildcard or text[0] == "!" or (is_plain_name and not os.path.lexists(path)):
            sign, body = ("!", text[1:]) if text[0] == "!" else ("", text)
            for base, pattern in _anchored(body, caller, top):
                patterns.append((base, _expression(pattern, f"{flag} {text}"), not sign))
    return Selector(literal, patterns)


def _anchored(text: str, caller: Caller, top: str) -> list[tuple[str, str]]:
    """The directories that a pattern starts from, each with the rest of it."""
    if "/" not in text.rstrip("/"):
        return [(top, text)]
    parts = text.split("/")
    plain = next((n for n, part in enumerate(parts) if _WILDCARDS & set(part)), len(parts) - 1)
    start, rest = "/".join(parts[:plain]), "/" + "/".join(parts[plain:])
    found = [(paths.trace(caller.absolute(start.lstrip("/")))[0], rest)]
    if start.startswith("/"):  # Or it is the absolute path that it looks like.
        found.append((paths.trace(start)[0], rest))
    return found


def _expression(pattern: str, what: str) -> str:
    import pathspec

    try:
        escaped = "\\" + pattern if pattern.startswith(("#", "!")) else pattern
        (parsed,) = pathspec.GitIgnoreSpec.from_lines([escaped]).patterns
        expression: str = parsed.regex.pattern  # type: ignore[union-attr]
    except (ValueError, AttributeError):
        raise SandboxError(f"invalid {what}: write a path, or a pattern such as '*.key'") from None
    return expression
