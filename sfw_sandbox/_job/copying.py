"""Copying trees between the host and a sandbox."""

import errno
import os
from collections.abc import Callable, Iterator

from .._config.caller import Caller
from .._config.errors import SandboxError, describe, printable
from .._fs.hiding import Hiding, Judge
from .._fs.hostpath import HostPath
from .._fs.stores import credential_stores
from .._runsc.answers import Caps, expect_success, file_error, first_entry
from .._runsc.lease import Lease
from .._runsc.plan import Plan
from .._sys import paths, system
from .._sys.clipboard import GuardedWriter
from .._wire import entries
from .._wire.packing import Packer
from . import tasks
from .destination import Destination

Progress = Callable[[int, int | None], None]


def upload(
    lease: Lease,
    source: str,
    destination: str,
    caps: Caps,
    progress: Progress | None,
    user: str | None = None,
) -> list[str]:
    named = HostPath(source, "the source", lease.plan.untrusted)
    try:
        fd = named.open(os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError as error:
        raise file_error(error.errno or errno.EIO, source) from None
    lease.exits.callback(lambda: os.close(fd))
    packer = Packer(b"/proc/self/fd/%d" % fd)
    total, chunks, left_out = packer.total(), packer.chunks(), []
    if caps.size is not None and total.size > caps.size:
        raise caps.exceeded("bytes")
    if caps.files is not None and total.time > caps.files:
        raise caps.exceeded("files")
    reader = entries.Reader(lambda size: next(chunks))
    reader.total = total.size
    if progress:
        reader.on_progress = system.with_our_signal_mask(progress)

    judge = Judge(_hiding_for_upload(lease.plan))
    hidden: list[str] = []

    def feed() -> Iterator[bytes]:
        for entry in reader:
            name = os.fsdecode(entry.name)
            if paths.within_any(name, hidden):
                continue
            # What the user names is meant. A link is copied as a link, so it gives nothing away.
            if name and entry.kind != entries.LINK and judge.mask_for(f"{named.real}/{name}"):
                hidden.extend([name] * (entry.kind == entries.DIRECTORY))
                left_out.append(
                    f"{printable(os.path.join(source, name))}: it is kept out; to copy it, name it"
                )
            elif entry.kind in (entries.FAILURE, entries.SPECIAL):
                why = os.strerror(entry.mode) if entry.kind == entries.FAILURE else "a special file"
                left_out.append(f"{printable(os.path.join(source, name))}: {why}")
            else:
                yield entry.encode()
                yield from map(bytes, reader.chunks())
        yield entries.Entry(entries.END).encode()

    task = ("unpack", tasks.path_inside(lease, destination), os.fsencode(_last_name(source)))
    tasks.run_task(lease, task, expect_success(destination), feed=feed(), user=user)
    return left_out


def _hiding_for_upload(plan: Plan) -> Hiding:
    """The caller's project has secrets whether or not the sandbox mounts it."""
    rules, caller = plan.boot.guards.hiding, Caller()
    stores = dict.fromkeys(map(os.path.realpath, credential_stores(caller)), "credentials")
    return rules.replace(trees=plan.untrusted.trees_of(caller), stores={**stores, **rules.stores})


def download(
    lease: Lease,
    source: str,
    destination: str,
    caps: Caps,
    progress: Progress | None,
    user: str | None = None,
) -> list[str]:
    untrusted = lease.plan.untrusted
    named = place = HostPath(destination, "the destination", untrusted, writes=True)
    directory, top = os.path.split(place.real)
    if os.path.isdir(named.real) or destination.endswith("/"):
        directory, top = named.real, ""
        if name := _last_name(source):
            below = os.path.join(destination, name)
            place = HostPath(below, "the destination", untrusted, writes=True)
            directory, top = os.path.split(place.real)
    masks = {mask.hides: mask for mask in lease.masks()}
    inside = tasks.path_inside(lease, source)
    if place.real in masks and os.path.normpath(os.fsdecode(inside)) == place.real:
        raise SandboxError(
            f"{printable(source)} is kept out of the sandbox, so this would write over its "
            "secrets; choose another destination"
        )
    observer = progress and system.with_our_signal_mask(progress)

    def consume(reader: entries.Reader) -> list[str]:
        reader.on_progress = observer or reader.on_progress
        first = first_entry(reader, source)
        try:
            if first.kind == entries.FILE and _is_stream(place):
                fd = place.open(os.O_WRONLY | os.O_TRUNC | os.O_NOCTTY)
                with open(fd, "wb", 0), GuardedWriter(fd) as stream:
                    for chunk in reader.chunks():
                        stream.write(chunk)
                return []
            with Destination(directory, named.real, [*untrusted.guarded, *masks]) as into:
                into.unpack(os.fsencode(top), first, reader)
                return into.left_out()
        except OSError as error:
            raise SandboxError(
                f"cannot write to {destination} ({printable(describe(error))}); "
                "choose another destination"
            ) from None

    return tasks.run_task(lease, ("pack", inside, {}, True), consume, caps, user=user)


def _is_stream(place: HostPath) -> bool:
    """Such as /dev/stdout, /dev/null or a named pipe, which is written to and never replaced."""
    is_plain = os.path.isfile(place.real) or os.path.isdir(place.real)
    return bool(place.descriptor_link) or (os.path.exists(place.real) and not is_plain)


def _last_name(path: str) -> str:
    """Empty for `dir/.`, which means the directory's contents."""
    name = os.path.basename(path.rstrip("/"))
    return name if entries.is_safe_name(os.fsencode(name)) else ""
