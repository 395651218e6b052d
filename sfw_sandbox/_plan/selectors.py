"""Reading the paths and patterns of `--hide` and `--show`."""

import os
from collections.abc import Iterable

from .._model.caller import Caller
from .._model.errors import SandboxError
from .._sys import paths
from .hiding import Selector

_WILDCARDS = frozenset("*?[")


def parse(entries: Iterable[object], flag: str, caller: Caller, top: str) -> Selector:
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
