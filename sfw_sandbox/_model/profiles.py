"""Profiles: named sets of options, in the user's own configuration. Keys are the long options."""

import difflib
import grp
import os
import stat
from typing import Any

from .._sys import files, host, paths
from . import netrules, ports, toml, xdg
from .caller import Caller
from .errors import SandboxError, describe
from .ids import check_id, is_valid_id
from .limits import Limits
from .options import Options

VERSION = 1
_LARGEST = 64 * 1024
_ABOUT_ONE_RUN = ("profile", "detach", "id", "dry_run", "as_json")
_FIELDS = {
    {"continue_": "continue", "from_id": "from"}.get(name, name.replace("_", "-")): name
    for name in Options._fields
    if name not in _ABOUT_ONE_RUN
}
# Each is also a key with `no-` in front.
_NEGATABLE = ("cwd", "cow", "cache", "warm")
_NUMBER_LISTS = ("forward", "publish", "pass_fd")
_HAVE_VARIABLES = (*Limits._fields, "warm")


def path_of(name: str) -> str:
    return f"{xdg.profiles()}/{check_id(name, 'profile name')}.toml"


def names() -> list[str]:
    found = map(os.path.splitext, host.list_directory(xdg.profiles()))
    return [name for name, ending in found if ending == ".toml" and is_valid_id(name)]


def load(name: str) -> Options:
    path = path_of(name)
    try:
        return _checked(_fields_of(toml.parse(_read(name))))
    except ValueError as error:
        raise SandboxError(f"invalid profile {path}: {error}") from None


def settings_of(options: Options) -> dict[str, Any]:
    """What was chosen, under a profile's keys."""
    values = {key: getattr(options, name) for key, name in _FIELDS.items()}
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in values.items()
        if value != getattr(Options, _FIELDS[key])
    }


def save(name: str, options: Options) -> str:
    """Returns the path. Variables are kept by name only."""
    import tomli_w

    path = path_of(name)
    variables = tuple(entry.partition("=")[0] for entry in options.env)
    settings = settings_of(options.replace(env=variables))
    if not settings:
        raise SandboxError(f"no option was given; write: sfw-sandbox profile save {name} --cow")
    try:
        _checked(_fields_of(settings))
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


def applied_to(flags: Options) -> Options:
    """A flag beats a variable, which beats the profile. Lists add up."""
    profile = load(flags.profile_name())
    overruled = [
        n for n in _HAVE_VARIABLES if os.environ.get(f"SFW_SANDBOX_{n.upper()}", "").strip()
    ]
    for is_given, opposed in (
        (flags.detach, ("warm", "stats")),
        (flags.cow is False, ("continue_", "from_id")),
        (flags.cwd is False or "." in flags.rw, ("cow", "continue_", "from_id")),
        (flags.continue_ or flags.from_id, ("cow", "from_id")),
        (flags.cache is False, ("cache_key",)),
        (flags.cache_key, ("cache",)),
        (flags.network, ("allow_net",)),
        (flags.network == "host", ("forward", "publish")),
        (flags.allow_net or flags.forward or flags.publish, ("network",)),
    ):
        if is_given:
            overruled += opposed
    merged = {}
    for name, value in vars(profile).items():
        given = getattr(flags, name)
        if name in overruled:
            continue
        if name in ("ro", "rw"):
            value = tuple(path for path in value if path not in flags.ro + flags.rw)
        if name == "publish":
            taken = [ports.parse_publish(text)[1:] for text in given]
            value = tuple(text for text in value if ports.parse_publish(text)[1:] not in taken)
        if isinstance(value, tuple):
            merged[name] = value + given
        elif given == getattr(Options, name):
            merged[name] = value
    return flags.replace(**merged)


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


def _fields_of(settings: dict[str, Any]) -> dict[str, tuple[str, Any]]:
    """For each key, its field of `Options` and the value that click would have given."""
    version = settings.get("version", VERSION)
    if type(version) is not int or version != VERSION:
        raise ValueError(f"its version is not {VERSION}; correct that key, or upgrade sfw-sandbox")
    fields = {}
    for key, value in settings.items():
        if key.startswith("no-") and key[3:] in _NEGATABLE:
            fields[key] = key[3:], not _typed(key, key[3:], value)
        elif key in _FIELDS:
            fields[key] = _FIELDS[key], _typed(key, _FIELDS[key], value)
        elif key != "version":
            close = difflib.get_close_matches(key[:50], _FIELDS, 1)
            fix = f"did you mean {close[0]}?" if close else "keys are the long options of run"
            raise ValueError(f"unknown key {key[:50]!r}; {fix}")
    return fields


def _typed(key: str, name: str, value: Any) -> Any:
    default = getattr(Options, name)
    if default is False or name in _NEGATABLE:
        if type(value) is not bool:
            raise ValueError(f"{key} must be true or false, without quotes; correct it")
        return value
    if default is None:
        if type(value) not in (str, int, float):
            raise ValueError(f"{key} must be one string or number; correct it")
        return str(value)
    kinds = (int,) if name == "pass_fd" else (str, int) if name in _NUMBER_LISTS else (str,)
    if type(value) is not list or any(type(item) not in kinds for item in value):
        example = "numbers, such as [8000]" if int in kinds else 'strings, such as ["a", "b"]'
        raise ValueError(f"{key} must be a list of {example}; correct it")
    return tuple(value if name == "pass_fd" else map(str, value))


def _checked(fields: dict[str, tuple[str, Any]]) -> Options:
    """Key by key, so that a fault names the key that brings it in."""
    options = Options()
    for key, (name, value) in fields.items():
        options = options.replace(**{name: value})
        try:
            config = options.replace(pass_fd=()).config({}).replace(pass_fds=options.pass_fd)
            ports.parse_all(config.forward, config.publish)
            for rule in config.allow_net:
                netrules.parse_rule(rule)
        except SandboxError as error:
            raise ValueError(f"{key}: {error}") from None
    return options
