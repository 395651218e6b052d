"""Profiles: named sets of options, in the user's own configuration. Keys are the long options."""

import difflib
import grp
import os
import re
import stat
from collections.abc import Callable, Sequence
from typing import Any

from .._sys import files, host, paths
from . import xdg
from .caller import Caller
from .checks import check_id, is_valid_id
from .errors import SandboxError, describe
from .options import CALL, TABLE, Options, Setting
from .text import parse_toml

VERSION = 2
_LARGEST = 64 * 1024
# Raises `SandboxError` if these options are wrong.
Check = Callable[[Options], None]


def path_of(name: str) -> str:
    return f"{xdg.profiles()}/{check_id(name, 'profile name')}.toml"


def names() -> list[str]:
    found = map(os.path.splitext, host.list_directory(xdg.profiles()))
    return [name for name, ending in found if ending == ".toml" and is_valid_id(name)]


def load(name: str, check: Check) -> Options:
    path = path_of(name)
    try:
        return _options_of(parse_toml(_read(name)), check)
    except ValueError as error:
        raise SandboxError(f"invalid profile {path}: {error}") from None


def settings_of(options: Options) -> dict[str, Any]:
    """What was chosen, under a profile's keys."""
    chosen = vars(options)
    return {
        key: list(chosen[option.name]) if option.is_list else chosen[option.name]
        for key, option in sorted(_by_key().items())
        if option.name in chosen
    }


def _by_key() -> dict[str, Setting]:
    return {option.key: option for option in TABLE.values() if option.scope != CALL}


def save(name: str, options: Options, check: Check, with_values: Sequence[str] = ()) -> str:
    """Returns the path. Variables are kept by name only, but for those `with_values`."""
    import tomli_w

    path = path_of(name)
    named = {entry.partition("=")[0]: entry for entry in options.env}
    for variable in with_values:
        if "=" not in named.get(variable, ""):
            raise SandboxError(f"--keep-value {variable} has no value; add -e {variable}=VALUE")
    variables = tuple(entry if key in with_values else key for key, entry in named.items())
    settings = settings_of(options.replace(env=variables))
    if not settings:
        raise SandboxError(f"no option was given; write: sfw-sandbox profile save {name} --cow")
    try:
        _options_of({"version": VERSION, **settings}, check)
        data = tomli_w.dumps({"version": VERSION, **settings}).encode()
        if len(data) > _LARGEST:
            raise ValueError("it would be over 64 KiB; give fewer options")
        real = _outside_project(path)
        os.makedirs(os.path.dirname(real), 0o700, exist_ok=True)
        files.write_atomically(real, data, durable=True)
    except UnicodeEncodeError:
        raise SandboxError("a profile can hold only UTF-8; rename that path") from None
    except ValueError as error:
        raise SandboxError(f"cannot save the profile {name}: {error}") from None
    except OSError as error:
        raise SandboxError(f"cannot save {path} ({describe(error)}); check its directory") from None
    return path


def remove(name: str) -> None:
    path = path_of(name)
    _outside_project(os.path.dirname(path))
    try:
        os.unlink(path)
    except FileNotFoundError:
        raise _unknown(name) from None


def _unknown(name: str) -> SandboxError:
    return SandboxError(
        f"there is no profile {path_of(name)}; `sfw-sandbox profile list` shows those that exist"
    )


def _outside_project(path: str) -> str:
    real, links = paths.trace(path)
    caller = Caller()
    if caller.in_project(real, *links):
        raise SandboxError(
            f"{path} is in the project {caller.project} or leads through it, so the project could "
            "have written it; keep profiles elsewhere, and check XDG_CONFIG_HOME"
        )
    return real


def _lets_others_write(status: os.stat_result) -> bool:
    """Many systems give each user a group of the same name, and a umask that lets it write."""
    if status.st_mode & stat.S_IWOTH:
        return True
    if not status.st_mode & stat.S_IWGRP:
        return False
    try:
        return grp.getgrgid(status.st_gid).gr_name != host.account()[0]
    except KeyError:
        return status.st_gid != os.getegid()


def _read(name: str) -> bytes:
    real = _outside_project(path_of(name))
    try:
        with open(os.open(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise ValueError("it is not a regular file; replace it")
            for owned in (status, os.stat(os.path.dirname(real))):
                if owned.st_uid not in (0, os.geteuid()) or _lets_others_write(owned):
                    raise ValueError(
                        "another user can write it or its directory; make both your own, and "
                        "run chmod go-w on them"
                    )
            data = file.read(_LARGEST + 1)
    except FileNotFoundError:
        raise _unknown(name) from None
    except OSError as error:
        raise ValueError(f"it cannot be read ({error.strerror}); check its rights") from None
    if len(data) > _LARGEST:
        raise ValueError("it is over 64 KiB; shorten it")
    return data


def _options_of(settings: dict[str, Any], check: Check) -> Options:
    """Key by key, so that a fault names the key that brings it in."""
    version = settings.get("version", 1)
    if type(version) is not int or not 1 <= version <= VERSION:
        raise ValueError(f"its version is not {VERSION}; correct that key, or upgrade sfw-sandbox")
    known, options = _by_key(), Options()
    negated = {f"no-{key}": option for key, option in known.items() if option.is_negatable}
    for key, value in settings.items():
        if option := known.get(key) or negated.get(key):
            value = _typed(key, option, value)
            value = _with_new_home(key, value) if version == 1 else value
            options = options.replace(**{option.name: not value if key in negated else value})
        elif key != "version":
            close = difflib.get_close_matches(key[:50], known, 1)
            fix = f"did you mean {close[0]}?" if close else "keys are the long options of run"
            raise ValueError(f"unknown key {key[:50]!r}; {fix}")
        try:
            check(options)
        except SandboxError as error:
            raise ValueError(f"{key}: {error}") from None
    return options


def _with_new_home(key: str, value: Any) -> Any:
    """At version 1 the home inside was /tmp/home."""
    if isinstance(value, tuple):
        return tuple(_with_new_home(key, item) for item in value)
    if key == "env":  # No `~` is expanded in a value.
        return re.sub(r"(?<=[=:])/tmp/home(?=[/:]|$)", lambda _: Caller().home, value)
    start = {"ro": "(?<=:)", "rw": "(?<=:)", "tmpfs": "^", "workdir": "^"}.get(key)
    return re.sub(start + "/tmp/home(?=/|$)", "~", value) if start else value


def _typed(key: str, option: Setting, value: Any) -> Any:
    """The value that click would have given."""
    if option.is_boolean:
        if type(value) is not bool:
            raise ValueError(f"{key} must be true or false, without quotes; correct it")
        return value
    if not option.is_list:
        if type(value) not in (str, int, float):
            raise ValueError(f"{key} must be one string or number; correct it")
        return str(value)
    kinds = option.items
    if type(value) is not list or any(type(item) not in kinds for item in value):
        example = "numbers, such as [8000]" if int in kinds else 'strings, such as ["a", "b"]'
        raise ValueError(f"{key} must be a list of {example}; correct it")
    return tuple(map(str, value) if str in kinds else value)
