"""The user's stored login for a registry, as Docker or Podman keeps it. Nothing is written."""

import base64
import os
import re
import shutil
import subprocess
from typing import Any, NamedTuple

from .._config.caller import Caller
from .._config.errors import SandboxError, describe
from .._config.text import decode, parse_json
from .._fs.hostpath import HostPath, Untrusted
from .._sys import paths
from . import bounds, names
from .bounds import quoted

_HUB_KEY = f"https://{names.HUB_INDEX}/v1/"
_HELPER_SECONDS = 120


class Login(NamedTuple):
    """An identity token is traded for a bearer token; a registry token is one.

    `trouble` says why a login that may exist could not be had. A public image needs none.
    """

    user: str = ""
    password: str = ""
    identity_token: str = ""
    registry_token: str = ""
    trouble: str = ""

    def __bool__(self) -> bool:
        return bool(self.password or self.identity_token or self.registry_token)

    def __repr__(self) -> str:
        return "Login(...)"

    @property
    def basic(self) -> str:
        pair = f"{self.user}:{self.password}".encode(errors="replace")
        return base64.b64encode(pair).decode() if self.password else ""


def find(reference: names.Reference) -> Login:
    caller = Caller()
    trouble = ""
    for path in _files(caller):
        try:
            login = _from_settings(_read(path, caller), reference, caller)
        except (ValueError, TypeError, AttributeError) as error:
            # Only the line, since an error's own words may quote the file.
            where = f" (bad JSON at line {error.lineno})" if hasattr(error, "lineno") else ""
            raise SandboxError(
                f"{path} is not a valid file of logins{where}; correct it, or remove it and log in "
                "again"
            ) from None
        if login:
            return login
        trouble = trouble or login.trouble
    return Login(trouble=trouble)


def _files(caller: Caller) -> list[str]:
    environ = caller.environ
    docker = environ.get("DOCKER_CONFIG") or caller.home + "/.docker"
    homes = filter(os.path.isabs, (environ.get("XDG_RUNTIME_DIR", ""), caller.config_home))
    found = [environ.get("REGISTRY_AUTH_FILE"), docker + "/config.json"]
    return [*filter(None, found), *(home + "/containers/auth.json" for home in homes)]


def _read(path: str, caller: Caller) -> Any:
    named = HostPath(path, "the file of logins", Untrusted(), caller)
    # Under su, another user's directory may still be named.
    if not os.path.isfile(named.real):
        return {}
    with named.open_for_reading() as file:
        text = decode(file.read(bounds.LARGEST_DOCUMENT))
    return parse_json(text) if text.strip() else {}


def _scope(key: str) -> str:
    """Docker's keys may be addresses, and Podman's may name a part of a registry."""
    host, slash, path = key.rpartition("://")[2].partition("/")
    host = names.HUB if host in (names.HUB_INDEX, names.HUB_REGISTRY) else host.lower()
    return host if "://" in key else (host + slash + path).rstrip("/")


def _from_settings(settings: Any, reference: names.Reference, caller: Caller) -> Login:
    helpers = {_scope(key): name for key, name in (settings.get("credHelpers") or {}).items()}
    login = Login()
    if helper := helpers.get(reference.host, settings.get("credsStore")):
        login = _ask(helper, _HUB_KEY if reference.host == names.HUB else reference.host, caller)
    entries = {_scope(key): entry for key, entry in (settings.get("auths") or {}).items()}
    for scope in sorted(entries, key=len, reverse=True):
        if not login and paths.within(reference.repository, scope):
            login = _from_entry(entries[scope]) or login
    return login


def _from_entry(entry: Any) -> Login:
    user, password, identity, token, pair = _texts(
        entry, "username", "password", "identitytoken", "registrytoken", "auth"
    )
    if pair:
        user, password = base64.b64decode(pair + "==").decode().split(":", 1)
    return Login(user, password, identity, token)


def _texts(fields: Any, *keys: str) -> list[str]:
    values = [fields.get(key) or "" for key in keys]
    if not all(isinstance(value, str) for value in values):
        raise TypeError
    return values


def _is_trusted(path: str, caller: Caller) -> bool:
    real, links = paths.trace(path)
    if not os.path.isabs(path) or (paths.within(real, "/proc") or "/proc/self" in links):
        return False
    return not caller.in_project(real, *links)


def _ask(helper: str, server: str, caller: Caller) -> Login:
    """The project chooses neither the helper nor what that goes on to run."""
    if not re.fullmatch(r"[\w.+-]+", helper):
        raise ValueError
    name = f"docker-credential-{helper}"
    search = [directory for directory in os.get_exec_path() if _is_trusted(directory, caller)]
    found = filter(None, (shutil.which(name, path=directory) for directory in search))
    program = next((path for path in found if _is_trusted(path, caller)), None)
    if not program:
        return Login(trouble=f"{quoted(name)} is not on PATH outside the project")
    try:
        done = subprocess.run(
            [program, "get"],
            input=server.encode(),
            capture_output=True,
            cwd="/",
            env=caller.environ | {"PATH": os.pathsep.join(search)},
            timeout=_HELPER_SECONDS,
        )
        if done.returncode:
            has_none = b"credentials not found" in done.stdout
            return Login(trouble="" if has_none else f"{name} ended with code {done.returncode}")
        user, secret = _texts(parse_json(done.stdout), "Username", "Secret")
    except OSError as error:
        return Login(trouble=describe(error))
    except subprocess.TimeoutExpired:
        return Login(trouble=f"{name} took over {_HELPER_SECONDS} s")
    except (ValueError, TypeError, AttributeError):
        return Login(trouble=f"{name} gave a malformed answer")
    return Login(identity_token=secret) if user == "<token>" else Login(user, secret)
