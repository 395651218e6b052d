"""Choosing the unapplied work that a new shell, or a new MCP connection, goes on from."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from .._config.errors import SandboxError
from .._cow import standing, stored
from .._store.records import Record
from .._store.registry import Registry
from .changes import Changes


class Resumed(NamedTuple):
    """`id` is the set to start from. `source` keeps its own version of the `outdated` paths."""

    id: str
    source: str
    outdated: list[str]


def last_of_line(earlier: Record, project: str) -> Record:
    """The newest ended record that went on from `earlier`, or else that one."""
    found = [(0.0, earlier)]
    for record in Registry().records():
        with suppress(SandboxError):
            fields = record.read()
            is_later = fields.get("base") and fields.get("project") == project
            if is_later and earlier.id in (each.id for each, _ in stored.stack(record)):
                found += [] if record.is_live() else [(fields["created_at"], record)]
    return max(found, key=lambda pair: pair[0])[1]


def latest_of(project: str) -> list[Record]:
    with suppress(SandboxError):
        return [Registry().record(stored.latest(project))]
    return []


def first_with_work(candidates: Sequence[Record], project: str) -> Resumed | None:
    for record in candidates:
        try:
            fields = record.read()
        except SandboxError:
            continue
        is_over = fields["state"] in ("ended", "lost") and fields.get("project") == project
        if is_over and standing.holds_work(record):
            changes = Changes(record.id, project=project).accept_snapshot()
            outdated = [] if changes.incomplete else changes.outdated
            return Resumed(
                changes.without_outdated().id if outdated else record.id, record.id, outdated
            )
    return None
