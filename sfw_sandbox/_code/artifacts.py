"""Collecting the files that a snippet leaves in `artifacts/`. All checks are made here, outside."""

import base64
import mimetypes
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._config.errors import SandboxError, TooLargeError, describe, printable
from .._config.limits import parse_limit
from .._config.units import MIB, format_size
from .._config.value import Value
from .._fs.hostpath import HostPath
from .._job import tasks
from .._job.destination import Destination
from .._runsc.answers import Caps
from .._runsc.lease import Lease
from .._runsc.plan import Plan
from .._wire import entries

_TYPES = {
    ".csv": "text/csv",
    ".html": "text/html",
    ".jpeg": "image/jpeg",
    ".jpg": "image/jpeg",
    ".json": "application/json",
    ".pdf": "application/pdf",
    ".png": "image/png",
    ".svg": "image/svg+xml",
}
# How much is looked through beyond what can be kept.
_SPARE_ENTRIES, _SPARE_BYTES = 1000, 256 * MIB


class Artifact(Value):
    """`name` is the path below `artifacts/`. `mime_type` comes from its ending alone."""

    name: str
    mime_type: str
    size: int
    content: bytes

    def to_dict(self) -> dict[str, Any]:
        encoded = base64.b64encode(self.content).decode()
        return {
            "name": self.name,
            "mime_type": self.mime_type,
            "size": self.size,
            "content_b64": encoded,
        }


class ArtifactRules(Value):
    """Which artifacts are accepted. `extensions` match in any letter case; "*" matches all."""

    max_count: int = 20
    max_bytes: int = 10 * MIB
    extensions: Sequence[str] = tuple(_TYPES)

    def _checked(self, given: dict[str, Any]) -> dict[str, Any]:
        for name, kind in (("max_count", "count"), ("max_bytes", "bytes")):
            if name in given:
                limit = parse_limit(kind, given[name], f"artifact limit {name}")
                given[name] = 1 << 60 if limit is None else limit
        if "extensions" in given:
            listed = given["extensions"]
            words = listed.split(",") if isinstance(listed, str) else listed
            given["extensions"] = tuple("." + word.strip().lstrip(".").lower() for word in words)
        return given


def collect(
    lease: Lease, directory: str, rules: ArtifactRules
) -> tuple[list[Artifact], list[dict[str, str]]]:
    """The accepted artifacts, and the name and reason of each that was refused."""
    kept: dict[bytes, Artifact] = {}
    refused = []

    def consume(reader: entries.Reader) -> None:
        for entry in reader:
            name = os.fsdecode(entry.name)
            if entry.kind == entries.DIRECTORY:
                continue
            if reason := _objection(entry, name, len(kept), rules):
                refused.append({"name": name or ".", "reason": reason})
            else:
                kept[entry.name] = Artifact(name, _mime_type(name), entry.size, reader.content())

    task = ("pack", os.fsencode(directory), {"follow": False, "largest": rules.max_bytes}, False)
    caps = Caps(rules.max_count * rules.max_bytes + _SPARE_BYTES, rules.max_count + _SPARE_ENTRIES)
    try:
        tasks.run_task(lease, task, consume, caps)
    except TooLargeError:
        refused.append({"name": "*", "reason": "there was too much to look through the rest"})
    except SandboxError as error:
        refused.append({"name": "*", "reason": str(error)})
    return list(kept.values()), refused


def _objection(entry: entries.Entry, name: str, kept: int, rules: ArtifactRules) -> str | None:
    if entry.kind == entries.FAILURE:
        return f"it cannot be read: {os.strerror(entry.mode)}"
    if entry.kind not in (entries.FILE, entries.UNREAD) or not name:
        return "it is a link" if entry.kind == entries.LINK else "it is not a regular file"
    if ".*" not in rules.extensions and not name.lower().endswith(tuple(rules.extensions)):
        return f"its name does not end in one of {' '.join(rules.extensions)}"
    if entry.kind == entries.UNREAD or entry.size > rules.max_bytes:
        return f"it is larger than {format_size(rules.max_bytes)}"
    if kept >= rules.max_count:
        return f"there are more than {rules.max_count} artifacts"
    return None


def _mime_type(name: str) -> str:
    if known := _TYPES.get("." + name.rpartition(".")[2].lower()):
        return known
    return mimetypes.guess_type(name)[0] or "application/octet-stream"


class ArtifactDirectory:
    """`--artifacts`, opened before the run, so that a bad path costs no result."""

    def __init__(self, path: str, plan: Plan) -> None:
        self._path = path
        real = HostPath(path, "--artifacts", plan.untrusted, writes=True).real
        with self._explaining():
            self._destination = Destination(real, real, plan.untrusted.guarded)

    def save(self, artifacts: Sequence[Artifact]) -> list[str]:
        """Returns a line for each thing left out."""
        with self._explaining(), self._destination as destination:
            for artifact in artifacts:
                destination.copy_file(os.fsencode(artifact.name), [artifact.content], 0o644)
            return destination.left_out()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SandboxError(
                f"cannot write artifacts to {self._path} ({printable(describe(error))}); "
                "name another"
            ) from None
