"""Finding applied files that point at something which only the sandbox had, as in its home."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from .._config.caller import Caller
from .._sys import paths
from .._wire import layout
from .changeset import Change
from .hosttree import HostTree

_SHEBANG = re.compile(rb"#![ \t]*(/\S{1,4000})")
# For each name of a file, how it names a place outside the project.
_POINTERS = {
    "pyvenv.cfg": re.compile(rb"(?m)^home *= *(/.{0,4000}?)\s*$"),
    ".pnp.cjs": re.compile(rb'"packageLocation": "(\.\./[^"]{1,4000}?\.zip)/'),
}
_MOST = 100


def among(applied: Iterable[Change], tree: HostTree) -> list[dict[str, str]]:
    """One path for each missing target. A link to some other missing place is the run's affair."""
    private = (*Caller().homes, *layout.SHARED_SCRATCH, layout.PRIVATE)
    top, found = tree.real_path(""), dict[str, str]()
    for change in applied:
        with suppress(OSError, ValueError):
            for named in _targets(change, tree) if len(found) < _MOST else ():
                directory = os.path.dirname(tree.real_path(change.path))
                target = os.path.normpath(os.path.join(directory, named))
                is_private = paths.within_any(target, private) and not paths.within(target, top)
                if is_private and not os.path.exists(target):
                    found.setdefault(target, change.path)
                    break
    return [{"path": path, "target": target} for target, path in found.items()]


def _targets(change: Change, tree: HostTree) -> Iterator[str]:
    new, name = change.new, os.path.basename(change.path)
    if new and new.type == "link":
        yield new.content
    elif new and new.type == "file" and name in _POINTERS:
        for chunk in tree.chunks(change.path):
            yield from map(os.fsdecode, _POINTERS[name].findall(chunk))
    elif new and new.type == "file" and new.mode & 0o100:
        shebang = _SHEBANG.match(next(tree.chunks(change.path), b""))
        yield from map(os.fsdecode, shebang.groups() if shebang else ())
