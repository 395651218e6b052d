"""COPY and ADD: choosing the files, and Docker's rules for where each one lands."""

from __future__ import annotations

import hashlib
import posixpath
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from .._config.errors import SandboxError
from .._sys import paths
from . import modes, sources, unpacking
from .actions import Copy
from .dockerfile import quoted
from .placing import LayerWriter
from .sources import Entry, Source


class _Match(NamedTuple):
    """`name` is the one that the instruction used, and `path` is where that leads."""

    name: str
    path: str
    entry: Entry
    below: list[tuple[str, Entry]]


class Selection:
    """What one instruction copies. Making it lists the files, and reads none."""

    def __init__(self, action: Copy, source: Source) -> None:
        self._action, self._source = action, source
        self._matches: list[_Match] = []
        self._digests: dict[str, str] = {}
        self._amount = sources.Amount()
        for pattern in action.sources:
            for path in sources.matches(source, pattern):
                self._add(path)

    def _add(self, path: str) -> None:
        real = sources.resolved(self._source.entry, path)
        if not (entry := self._source.entry(real)):
            raise SandboxError(f"{quoted(path[1:])} {self._source.why_missing(path)}")
        below = sources.walk(self._source, real) if entry.is_directory else ()
        listed = [(name, self._amount.add(name, found)) for name, found in below]
        self._matches.append(
            _Match(posixpath.basename(path), real, self._amount.add(real, entry), listed)
        )

    def fingerprint(self) -> str:
        """Of the names, modes, owners, links and content, and not of the times."""
        total = hashlib.sha256()
        for match in self._matches:
            firsts: dict[object, str] = {}
            for path, entry in ((match.path, match.entry), *match.below):
                first = firsts.setdefault(entry.identity or path, path)
                if first == path and stat.S_ISREG(entry.mode) and path not in self._digests:
                    for _ in self._content(path, entry):
                        pass
                names = match.name, path[len(match.path) :], first[len(match.path) :]
                facts = entry.mode, entry.uid, entry.gid, entry.target, self._digests.get(first)
                total.update(ascii((names, facts)).encode())
        return total.hexdigest()

    def _content(self, path: str, entry: Entry) -> Iterator[bytes]:
        """What is written must be what the key was made from."""
        if not stat.S_ISREG(entry.mode):
            return
        digest, size = hashlib.sha256(), 0
        for chunk in self._source.content(path, entry):
            digest.update(chunk)
            size += len(chunk)
            yield chunk
        now = digest.hexdigest()
        if size != entry.size or self._digests.setdefault(path, now) != now:
            raise SandboxError(f"{quoted(path[1:])} changed while it was copied; build again")

    def write(self, layer: LayerWriter, owner: tuple[int, int] | None) -> None:
        placer = _Placer(layer, self._action, owner, len(self._matches))
        for match in self._matches:
            if match.entry.is_directory:
                self._write_directory(match, placer)
            elif self._action.unpacks and self._is_archive(match):
                placer.unpack(match.name, self._content(match.path, match.entry))
            else:
                path = placer.place_for_file(match.name)
                layer.put(
                    path, placer.adjusted(match.entry), self._content(match.path, match.entry)
                )
        for name, text in self._action.documents.items():
            data = text.encode(errors="surrogateescape")
            entry = Entry(stat.S_IFREG | 0o644, size=len(data), mtime=int(time.time()))
            layer.put(placer.place_for_file(name), placer.adjusted(entry), [data])

    def _is_archive(self, match: _Match) -> bool:
        is_file = stat.S_ISREG(match.entry.mode)
        return is_file and unpacking.is_archive(self._source.content(match.path, match.entry))

    def _write_directory(self, match: _Match, placer: _Placer) -> None:
        top, layer = placer.directory(), placer.layer
        firsts: dict[object, str] = {}
        for path, entry in match.below:
            place = paths.rebase(path, match.path, top)
            if entry.is_directory and (before := layer.entry(place)) and not before.is_directory:
                raise SandboxError(
                    f"{quoted(place)} in the image is a {'symlink' if before.target else 'file'}, "
                    "which a directory cannot replace; copy that directory by itself"
                )
            first = firsts.setdefault(entry.identity or path, place)
            if first != place and stat.S_ISREG(entry.mode):
                layer.link(place, first)
            else:
                layer.put(place, placer.adjusted(entry), self._content(path, entry))


class _Placer:
    def __init__(
        self, layer: LayerWriter, action: Copy, owner: tuple[int, int] | None, matches: int
    ) -> None:
        self.layer, self._action, self._owner = layer, action, owner
        self._is_alone = matches + len(action.documents) == 1

    def adjusted(self, entry: Entry) -> Entry:
        if self._action.mode and not entry.target:
            entry = entry._replace(mode=modes.changed(entry.mode, self._action.mode))
        return entry._replace(uid=self._owner[0], gid=self._owner[1]) if self._owner else entry

    def directory(self) -> str:
        path = self.layer.resolved(self._action.destination)
        self.layer.make_directories(path, self._owner or (0, 0))
        return path

    def place_for_file(self, name: str) -> str:
        destination = self._action.destination
        path = self.layer.resolved(destination)
        there = self.layer.entry(path)
        if destination.endswith("/") or (there and there.is_directory):
            if "/" in name or name in ("", ".", ".."):
                raise SandboxError(f"{quoted(name)!r} cannot name a file; use a word such as EOF")
            return posixpath.join(self.directory(), name)
        if not self._is_alone:
            raise SandboxError(
                f"several files cannot all become {quoted(destination)}; end that with a slash"
            )
        self.layer.make_directories(posixpath.dirname(path), self._owner or (0, 0))
        return path

    def unpack(self, name: str, content: Iterator[bytes]) -> None:
        top, layer = self.directory(), self.layer

        def place_of(member: str) -> str:
            parent, last = posixpath.split(paths.rebase(member, "/", top))
            return posixpath.join(layer.resolved(parent), last)

        for member in unpacking.members(name, content):
            if member.path == "/":
                continue
            place = place_of(member.path)
            layer.make_directories(posixpath.dirname(place), self._owner or (0, 0))
            if member.linked:
                layer.link(place, place_of(member.linked))
            else:
                layer.put(place, self.adjusted(member.entry), member.content)
