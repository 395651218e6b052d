"""Reading an installation's files to tell which hold secrets. Each check returns those that do."""

import os
import re
from collections.abc import Callable

from .._sys import host
from . import secretnames
from .credentials import scrub
from .redaction import script_without_credentials, without_credentials

_LARGEST = 1 << 20
_LARGEST_RECORD = 16 << 20
_CODE_ENDS = (".sh", ".bash", ".py", ".pyc", ".js", ".rb", ".pl", ".pm", ".awk", ".jar", ".so")
# Every Maven comes with these in its comments.
_MAVEN_SAMPLES = re.compile(r">(?:proxypass|repopwd|optional; leave empty if not used\.)<")
_URL = re.compile(r"https?://[^\s\"']+")


def _has_credentials(path: str) -> bool:
    content = os.fsencode(_MAVEN_SAMPLES.sub("><", host.read_text(path, _LARGEST)))
    return without_credentials(path, content) != content


def _script_has_credentials(path: str) -> bool:
    text = host.read_text(path, _LARGEST)
    if text.startswith("\x7fELF") or "\0" in text[:1024]:
        return False
    return script_without_credentials(text) != text or secretnames.holds_key(os.fsencode(text))


def _settings(files: list[str]) -> list[str]:
    return list(filter(_has_credentials, files))


def _private(files: list[str]) -> list[str]:
    """Someone made these owner-only on purpose. A compiled program is spared: installers do it."""
    return [path for path in files if host.read_text(path, 4) != "\x7fELF"]


def _scripts(files: list[str]) -> list[str]:
    return list(filter(_script_has_credentials, files))


def _loose(files: list[str]) -> list[str]:
    """Everything here is owner-only. Programs and the code that they load stay, if clean."""

    def is_code(path: str) -> bool:
        if os.access(path, os.X_OK):
            return True
        return path.endswith(_CODE_ENDS) and not re.search(
            r"(?m)^export \w+=", host.read_text(path)
        )

    return [path for path in files if not is_code(path) or _script_has_credentials(path)]


def _named(files: list[str]) -> list[str]:
    def is_secret(path: str) -> bool:
        kind = secretnames.kind_of(path)
        if kind == "key":
            return secretnames.holds_key(os.fsencode(host.read_text(path)))
        return _has_credentials(path) if kind == "settings" else kind is not None

    return list(filter(is_secret, files))


def _conda(files: list[str]) -> list[str]:
    """`files` is an environment's `conda-meta`, and then those of `CONDA_FILES` that it has."""
    meta, *others = files
    root = os.path.dirname(meta)
    records = [path for path in host.matches(meta, "*") if path.endswith(".json")]
    records = [path for path in records if os.path.realpath(path) == path]
    scripts = [path for path in others if path.startswith(root + "/etc/conda/")]
    found = _own_scripts(root, scripts, records)
    for path in (*records, *(path for path in others if path not in scripts)):
        if path == meta + "/state":
            is_secret = "".join(host.read_text(path).split()) not in ("", "{}", '{"env_vars":{}}')
        else:
            urls = set(_URL.findall(_ends(path) if path in records else _whole(path)))
            is_secret = any(scrub(url) != url for url in urls)
        if is_secret:
            # The package cache repeats each URL in many files.
            found.append(root + "/pkgs" if path.startswith(root + "/pkgs/") else path)
    return found


def _own_scripts(root: str, scripts: list[str], records: list[str]) -> list[str]:
    """Those that no package installed, or to which someone has added a credential since."""
    installed_at: dict[str, float] = {}
    for record in records if scripts else ():
        if "etc/conda/" in (text := _whole(record)):
            listed = [path for path in scripts if f'"{path[len(root) + 1 :]}"' in text]
            installed_at |= dict.fromkeys(listed, _changed_at(record))
    return [
        path
        for path in scripts
        if path not in installed_at
        or (_changed_at(path) >= installed_at[path] and _script_has_credentials(path))
    ]


def _changed_at(path: str) -> float:
    try:
        return os.path.getmtime(path)
    except OSError:
        return 0


def _whole(path: str) -> str:
    return host.read_text(path, _LARGEST_RECORD)


def _ends(path: str) -> str:
    """A record has its channel and its URL at either end of a long list of files."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            start = file.read(4096) or b""
            file.seek(max(len(start) - 512, os.fstat(file.fileno()).st_size - 4096, 0))
            return os.fsdecode(start + b" " + file.read(4096))
    except OSError:
        return ""


CHECKS: dict[str, Callable[[list[str]], list[str]]] = {
    "settings": _settings,
    "conda": _conda,
    "private": _private,
    "loose": _loose,
    "scripts": _scripts,
    "named": _named,
}
