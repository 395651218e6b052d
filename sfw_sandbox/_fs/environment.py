"""Which variables a command gets."""

from __future__ import annotations

import os

from .._config.config import secrets_of
from .._config.errors import SandboxError
from .._wire import layout
from .hostpath import HostPath, untrusted_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from .._config.caller import Caller
    from .._config.config import Config

_FOR_ANY_SYSTEM = frozenset(
    (
        *("TERM", "CI", "LS_COLORS", "PY_COLORS", "CARGO_TERM_COLOR"),
        *("COLORTERM", "COLORFGBG", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE"),
        *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
        *("NUMEXPR_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
        *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
    )
)
# These name programs, locales and time zones, which an image may not have.
_PASSED = _FOR_ANY_SYSTEM.union(
    (
        *("PATH", "TZ", "LANG", "LANGUAGE", "LC_TIME"),
        *("LC_ALL", "LC_ADDRESS", "LC_COLLATE", "LC_CTYPE", "LC_IDENTIFICATION", "LC_MEASUREMENT"),
        *("LC_MESSAGES", "LC_MONETARY", "LC_NAME", "LC_NUMERIC", "LC_PAPER", "LC_TELEPHONE"),
    )
)
# A pattern never replaces these.
_OURS = ("HOME", "TMPDIR", "PWD", layout.ID_VARIABLE)
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def passed(environ: Mapping[str, str], *, to_image: bool = False) -> dict[str, str]:
    names = _FOR_ANY_SYSTEM if to_image else _PASSED
    return {name: value for name, value in environ.items() if name in names}


def image_base(environ: Mapping[str, str]) -> dict[str, str]:
    return {"PATH": DEFAULT_PATH, "HOSTNAME": "sandbox", **passed(environ, to_image=True)}


def base(environ: Mapping[str, str]) -> dict[str, str]:
    return {"PATH": DEFAULT_PATH, **passed(environ), "TMPDIR": "/tmp"}


def chosen(entries: Iterable[str], environ: Mapping[str, str]) -> dict[str, str]:
    """`NAME=VALUE` entries, and each variable of the caller's that a bare name or a pattern has."""
    variables: dict[str, str] = {}
    for entry in entries:
        name, has_value, value = entry.partition("=")
        if name == layout.ID_VARIABLE:
            raise SandboxError(f"{name} is set by the sandbox itself; do not pass it")
        if "*" in name and not has_value:
            from fnmatch import fnmatchcase

            matching = [own for own in environ if fnmatchcase(own, name) and own not in _OURS]
            variables |= {own: environ[own] for own in matching}
        elif has_value or name in environ:
            variables[name] = value if has_value else environ[name]
    return variables


def asked_for(config: Config, caller: Caller) -> tuple[dict[str, str], list[str]]:
    """The variables, and those of the env files that have the value of a `--secret`."""
    variables: dict[str, str] = {}
    starts, secret_files = tuple(secret.name + "=" for secret in secrets_of(config)), []
    for path in map(str, config.env_files):
        real, entries = _read(path, config, caller)
        variables |= chosen(entries, caller.environ)
        if os.path.isfile(real) and any(entry.startswith(starts) for entry in entries):
            secret_files.append(real)
    return variables | chosen(config.env, caller.environ), secret_files


def _read(path: str, config: Config, caller: Caller) -> tuple[str, list[str]]:
    from . import envfile

    named = HostPath(path, "--env-file", untrusted_for(config, caller), caller)
    with named.open_for_reading() as file:
        entries = envfile.read(file, path)
    # A bare name in the project's own file would let it choose among the caller's secrets.
    bare = [entry for entry in entries if "=" not in entry]
    if bare and caller.in_project(named.real):
        raise SandboxError(
            f"--env-file {path} is in the project and asks for your {bare[0]}; "
            f"give it a value there, or pass it with -e {bare[0]}"
        )
    return named.real, entries


def settled(config: Config, caller: Caller) -> Config:
    """The config with its variables read now, for use later or on another machine."""
    variables, secret_files = asked_for(config, caller)
    return config.replace(env=variables, env_files=secret_files)  # Those must still be hidden.
