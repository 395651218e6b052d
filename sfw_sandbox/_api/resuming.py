"""Choosing the unapplied work that a new shell, or a resumed sandbox, goes on from."""

from collections.abc import Sequence
from contextlib import suppress

from .._config.errors import SandboxError
from .._config.types import Notifier
from .._config.value import Value
from .._cow import standing, stored
from .._store import resumes
from .._store.records import Record
from .._store.registry import Registry
from .changes import Changes


class Resumed(Value):
    """What a sandbox from `Sandbox.resume` goes on from.

    source: the id of the earlier sandbox whose work it has, if there was any. If that is its own
        id, it was running already, and is shared.
    outdated: paths that could not be merged with the host's. Their other version is in `source`.
    passed_over: the id of a later set that is incomplete, so that nothing can go on from it.
    """

    source: str | None = None
    outdated: Sequence[str] = ()
    passed_over: str | None = None


def latest_built_on(start: str, project: str) -> Record | None:
    """Of the ended runs that went on from `start`, and of that one itself."""
    ended = []
    for record in Registry().records():
        with suppress(SandboxError):
            fields = record.read()
            is_over = fields["state"] in ("ended", "lost") and "started_at" in fields
            if fields.get("project") == project and is_over:
                ended.append((fields["created_at"], record))
    ended.sort(key=lambda pair: pair[0], reverse=True)
    return next((record for _, record in ended if is_built_on(record, start)), None)


def is_built_on(record: Record, start: str) -> bool:
    return any(each.id == start for each, _ in stored.stack(record))


def unapplied_work(role: str, project: str, *, or_latest: bool) -> Record | None:
    """That of the last sandbox in this role, with whatever was built on it since.

    With `or_latest`, any later `--cow` run's will do if that has none.
    """
    start = resumes.last(role, project)
    candidates = [latest_built_on(start.id, project) if start else None]
    with suppress(SandboxError):
        latest = Registry().record(stored.latest(project))
        fields, since = latest.read(), start.started_at if start else 0
        is_later = fields.get("project") == project and fields["created_at"] > since
        candidates += [latest] if or_latest and is_later and not latest.is_live() else []
    return next(filter(standing.holds_work, filter(None, candidates)), None)


def go_on_from(record: Record, project: str, notify: Notifier) -> tuple[str, list[str]]:
    """The id of the set to start from, and the paths that it lacks since the host's have won."""
    changes = Changes(record.id, project=project).accept_snapshot()
    outdated = [] if changes.incomplete else changes.outdated
    notify(f"going on from the unapplied work of {record.id}; --no-continue starts afresh")
    if not outdated:
        return record.id, []
    notify(
        f"{', '.join(outdated[:5])} changed on the host too and cannot be merged, so the "
        f"sandbox has the host's; the other is in `sfw-sandbox diff {record.id}`"
    )
    return changes.without_outdated().id, outdated
