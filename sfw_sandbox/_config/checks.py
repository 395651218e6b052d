"""Checking what a caller gives. Each check returns the value in the form that the rest takes."""

from __future__ import annotations

import os

from .._wire.accounts import LARGEST_ID
from .._wire.messages import HIGHEST_PASSED, MOST_PASSED
from . import units
from .errors import SandboxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ID_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-")


def is_valid_id(text: object) -> bool:
    """For the names of runs, sandboxes, change sets, profiles and caches."""
    if not isinstance(text, str):
        return False
    return len(text) <= 128 and text[:1].isalnum() and _ID_CHARACTERS.issuperset(text)


def check_id(text: str, what: str = "id") -> str:
    if not is_valid_id(text):
        raise SandboxError(
            f"invalid {what} {text!r}: use up to 128 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit"
        )
    return text


def boolean(value: object, what: str) -> bool:
    """Truthiness will not do: the text "false" would turn an option on."""
    if not isinstance(value, bool):
        raise SandboxError(f"invalid {what} {value!r}: give True or False")
    return value


def path_list(paths: Any, what: str) -> tuple[str, ...]:
    return tuple(path_text(path, f"entry of {what}") for path in as_list(paths, what))


def text_list(items: Any, what: str) -> tuple[str, ...]:
    return tuple(map(str, as_list(items, what)))


def descriptor_numbers(numbers: Any, what: str = "pass_fds") -> tuple[int, ...]:
    """Without 0, 1 and 2, which every command gets."""
    for number in (numbers := as_list(numbers, what)):
        if type(number) is not int or not 0 <= number <= HIGHEST_PASSED:
            raise SandboxError(
                f"invalid --pass-fd {number!r}: give a descriptor's number, up to {HIGHEST_PASSED}"
            )
    if len(passed := sorted(set(numbers) - {0, 1, 2})) > MOST_PASSED:
        raise SandboxError(f"at most {MOST_PASSED} descriptors can be passed; mount files instead")
    return tuple(passed)


def user_text(user: Any, what: str = "--user") -> str | int:
    """`USER[:GROUP]`. Whether a name will do is known only once it is clear which root is used."""
    parts = str(user).split(":")
    is_text = type(user) in (str, int) and str(user).isprintable() and len(str(user)) <= 256
    if not is_text or len(parts) > 2 or not all(part[:1] not in ("", "-") for part in parts):
        raise SandboxError(f"invalid {what} {user!r}: write a user, such as 1000 or 1000:100")
    checked: str | int = user
    return checked


def parse_user(user: str | int) -> tuple[int, int]:
    """The user's id and the group's, which is the same number unless it is given."""
    uid, has_group, gid = str(user).partition(":")
    try:
        ids = units.parse_count(uid), units.parse_count(gid if has_group else uid)
    except ValueError:
        ids = (-1, -1)
    if not all(0 <= number <= LARGEST_ID for number in ids):
        raise SandboxError(
            f"invalid --user {user!r}: without --image, write numbers, such as 1000 or 1000:100"
        )
    return ids


def as_list(items: Any, what: str) -> list[Any]:
    if isinstance(items, str | bytes | dict) or not hasattr(items, "__iter__"):
        raise SandboxError(f"{what} must be a list, such as [{items!r}]")
    return list(items)


def system_text(text: str | bytes | os.PathLike[str]) -> str:
    """Text that `os.fsencode` can take: in UTF-8, where this locale has no way to spell it."""
    try:
        return os.fsdecode(os.fsencode(text))
    except UnicodeEncodeError:
        pass
    try:
        return os.fsdecode(str(os.fspath(text)).encode(errors="surrogateescape"))
    except UnicodeEncodeError:
        raise SandboxError(
            "an argument, path or variable holds a lone surrogate, which is not text; remove it"
        ) from None


def path_text(path: Any, what: str) -> str:
    text = system_text(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        raise SandboxError(f"invalid {what} {path!r}: give a non-empty path")
    return text


def variable_list(variables: Any, what: str = "env") -> tuple[str, ...]:
    """Variables in the form of the `-e` flag, checked."""
    if hasattr(variables, "items"):
        for name, value in variables.items():
            if not isinstance(name, str | bytes) or "=" in os.fsdecode(name):
                raise SandboxError(f"invalid variable name {name!r}: give text without '='")
            if not isinstance(value, str | bytes | os.PathLike):
                raise SandboxError(f"the value of the variable {name!r} must be a string")
        variables = [f"{os.fsdecode(k)}={os.fsdecode(v)}" for k, v in variables.items()]
    entries = tuple(as_list(variables, what))
    for entry in entries:
        if not isinstance(entry, str) or not entry.partition("=")[0]:
            raise SandboxError("a variable has no name; write NAME or NAME=VALUE")
        if "\0" in entry:
            raise SandboxError(f"the variable {entry.partition('=')[0]!r} holds a NUL; remove it")
    return tuple(map(system_text, entries))


def signal_number(name: str | int, origin: str) -> int:
    try:
        return units.parse_signal(name)
    except ValueError as error:
        raise SandboxError(f"invalid {origin} {name!r}: {error}") from None


def checked_argv(argv: Any, *, may_be_empty: bool = False) -> list[str]:
    words = as_list(argv, "the command")
    if not (words or may_be_empty):
        raise SandboxError("no command was given; name one, as in: sfw-sandbox run -- ls -l")
    if all(isinstance(word, str | bytes | os.PathLike) for word in words):
        words = list(map(system_text, words))
        if not any("\0" in word for word in words):
            return words
    raise SandboxError("each word of the command must be text without NUL; check the arguments")


def input_bytes(data: str | bytes | None) -> bytes | None:
    if isinstance(data, str):
        return data.encode(errors="surrogateescape")
    if data is not None and not isinstance(data, bytes | bytearray | memoryview):
        raise SandboxError("input must be bytes or str; read the file first")
    return data and bytes(data)
