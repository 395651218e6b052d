"""Finding a project's shell. Its id starts with a mark of the project, so few records are read."""

import hashlib
import os
from contextlib import suppress

from .._config.caller import Caller
from .._config.errors import SandboxError
from .records import Record
from .registry import Registry

ROLE = "shell"


def project_of(caller: Caller) -> str:
    return caller.repository or caller.cwd


def id_prefix(project: str) -> str:
    return f"{ROLE}-{hashlib.sha256(os.fsencode(project)).hexdigest()[:8]}-"


def all_of(project: str) -> list[Record]:
    """Ended ones too, the oldest first."""
    found, prefix = [], id_prefix(project)
    for record in Registry().records():
        with suppress(SandboxError):
            fields = record.read() if record.id.startswith(prefix) else {}
            if fields.get("role") == ROLE and fields["options"]["project"] == project:
                found.append((fields["created_at"], record))
    return [record for _, record in sorted(found, key=lambda pair: pair[0])]


def running(project: str) -> Record | None:
    for record in reversed(all_of(project)):
        with suppress(SandboxError):
            if record.is_live():
                return record
    return None
