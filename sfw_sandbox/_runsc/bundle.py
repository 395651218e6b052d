"""One sandbox's private directory: the OCI bundle, and runsc's state while it runs.

The owner holds a lock on the directory, so one that nobody holds is a killed launcher's leftover.
It is simply removed. `runsc delete -force` would kill whoever has the recorded pid by now.
"""

from __future__ import annotations

import os

from .._fs import masks, state
from .._sys import files, host, paths
from .._sys.files import remove
from .._sys.forking import lock_directory
from .._wire import layout
from . import program, spec
from .command import TRACE_SETTINGS, TRACE_SOCKET

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .command import RunscCommand
    from .plan import BootSpec

_BUNDLE_FILES = (
    *("root", "config.json", "output", "errors", "debug", "pid", "fstab", "meminfo"),
    *(TRACE_SETTINGS, TRACE_SOCKET, "suspended", "aborted", spec.LAYER),
)


class Bundle:
    def __init__(self, sandbox_id: str) -> None:
        self._id = sandbox_id
        self.directory = f"{state.directory('live')}/{sandbox_id}"
        self.root = self.directory + "/root"
        while True:
            os.mkdir(self.directory, 0o700)
            # A sweep may take the directory between its creation and its lock.
            if (lock := lock_directory(self.directory, wait=True)) is not None:
                self._lock = lock
                return

    def fill(self, boot: BootSpec, command: RunscCommand) -> None:
        root = self.root
        contents = boot.root.contents()
        contents[layout.MARKER] = self._id.encode()
        for number, text in enumerate(boot.guards.covers.values()):
            contents[layout.COVER % number] = os.fsencode(text)
        contents[layout.PROGRAM] = program.compiled()
        scratch = spec.scratch(boot)
        links = (boot.image.worker if boot.image else boot.root).links
        links = {p: t for p, t in links.items() if not paths.within_any(p, scratch)}
        points = [*command.in_root, boot.home.path, layout.BELOW_HOME]
        if boot.image:
            points = [*command.in_root, layout.IMAGE, layout.NEW_ROOT]
            points += [layout.KEPT_HOME, layout.UPPER_LAYER, layout.WAYS]
        for directory in {*map(os.path.dirname, (*contents, *links)), *points}:
            os.makedirs(root + directory, 0o755, exist_ok=True)
        for path, content in contents.items():
            files.write_new(root + path, content, 0o444)
        for path, target in links.items():
            os.symlink(target, root + path)
        self._make_mounts(boot)
        if boot.has_layer:
            os.mkdir(f"{self.directory}/{spec.LAYER}", 0o700)
        for name, text in command.files().items():
            files.write_new(f"{self.directory}/{name}", os.fsencode(text))
        oci_spec = spec.oci_spec(boot, self.directory, self._id, command)
        files.write_new(self.directory + "/config.json", os.fsencode(_json(oci_spec)))

    def _make_mounts(self, boot: BootSpec) -> None:
        view, own = boot.view(), spec.own_paths(boot)
        for directory, names in boot.guards.writable_indexes.items():
            masks.forget_sizes(directory, names)
        for place, mount in view.mounts.items():
            mount.make(self.root + own[place])
            if isinstance(outer := view.above(place), masks.Mask):
                point = paths.rebase(place, outer.destination, self.root + own[outer.destination])
                _make_empty(point, mount.is_directory)

    def empty(self) -> None:
        remove(self.root)

    def remove(self) -> None:
        remove(self.directory)
        self._lock.close()


def _make_empty(path: str, is_directory: bool) -> None:
    os.makedirs(path if is_directory else os.path.dirname(path), 0o755, exist_ok=True)
    if not is_directory and not os.path.lexists(path):
        files.write_new(path, b"", 0o444)


def _is_bundle(live: str, sandbox_id: str) -> bool:
    """The state directory may be one that the user also keeps other things in."""
    if len(sandbox_id) != len(host.new_id()) or sandbox_id.strip("0123456789abcdef"):
        return False
    return all(
        name in _BUNDLE_FILES or sandbox_id in name
        for name in host.list_directory(f"{live}/{sandbox_id}")
    )


def sweep() -> None:
    """Remove the directories of launchers that were killed."""
    live = state.directory("live")
    for name in host.list_directory(live):
        if not _is_bundle(live, name):
            continue
        try:
            lock = lock_directory(f"{live}/{name}", wait=False)
        except OSError:
            continue
        if lock is not None:
            remove(f"{live}/{name}")
            lock.close()


_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), ord('"'), ord("\\"))}


def _json(value: object) -> str:
    """Enough JSON for the spec: importing `json` would hold the boot up by 10 ms."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_json(key)}:{_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_json, value)) + "]"
    return f'"{value.translate(_ESCAPES)}"' if isinstance(value, str) else str(value).lower()
