"""Choosing the unapplied work that a new shell, or a new MCP connection, goes on from."""

from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from .._config.errors import SandboxError
from .._cow import standing, stored
from .._store import resumes
from .._store.registry import Registry
from .changes import Changes


class Resumed(NamedTuple):
    """`id` is the set to start from. `source` keeps its own version of the `outdated` paths."""

    id: str
    source: str
    outdated: list[str]


def unapplied_work(role: str, project: str, *, or_latest: bool) -> Resumed | None:
    """That of the last sandbox in this role, with whatever was built on it since.

    With `or_latest`, any later `--cow` run's will do if that has none.
    """
    start = resumes.last(role, project)
    ended = []
    for record in Registry().records():
        with suppress(SandboxError):
            fields = record.read()
            if fields.get("project") == project and fields["state"] in ("ended", "lost"):
                ended.append((fields["created_at"], record))
    ended.sort(key=lambda pair: pair[0], reverse=True)
    line = (r for _, r in ended if start and start.id in (e.id for e, _ in stored.stack(r)))
    candidates = list(islice(line, 1))
    with suppress(SandboxError):
        latest, since = stored.latest(project), start.started_at if start else 0
        candidates += [r for when, r in ended if or_latest and r.id == latest and when > since]
    for record in filter(standing.holds_work, candidates):
        changes = Changes(record.id, project=project).accept_snapshot()
        outdated = [] if changes.incomplete else changes.outdated
        return Resumed(
            changes.without_outdated().id if outdated else record.id, record.id, outdated
        )
    return None
