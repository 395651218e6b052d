"""Where `--cache` keeps a sandbox's home."""

import hashlib
import os
import re

from .._model import xdg
from .._model.caller import Caller
from .._model.errors import SandboxError
from .._sys import paths


def key_for(caller: Caller) -> str:
    project = caller.repository or caller.cwd
    name = "-".join(re.findall(r"[A-Za-z0-9]+", os.path.basename(project)))[:40] or "project"
    return f"{name}-{hashlib.sha256(os.fsencode(project)).hexdigest()[:20]}"


def root(caller: Caller) -> str:
    real, links = paths.trace(xdg.caches())
    if caller.in_project(*links):
        raise SandboxError(
            f"{xdg.caches()} is behind a link in the project; set XDG_CACHE_HOME to a directory"
        )
    return real


def home_for(caller: Caller, key: str | None) -> str:
    return f"{root(caller)}/{key or key_for(caller)}/home"
