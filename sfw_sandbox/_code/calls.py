"""One call in a session: its share of the interpreter's streams, and its untrusted reply."""

import base64
import json
import os
from collections.abc import Callable
from typing import Any

from .._config.text import parse_json
from .._config.types import Observer
from .._config.units import MIB
from .._job.outputs import Budget
from .._sys import system
from .artifacts import Artifact

REPLIES = 3
_LARGEST_REPLY = 160 * MIB
_ENDINGS = {
    "text/html": "html",
    "text/markdown": "md",
    "text/latex": "tex",
    "application/json": "json",
    "application/pdf": "pdf",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpg",
}
_MOST_ARTIFACTS = 40
_NO_ROOM = "a call keeps 20 artifacts, of 10 MiB each and about 30 MiB together"


class Call:
    """`take` is called on each stream's own thread. The interpreter ends each with a mark."""

    def __init__(
        self,
        code: str,
        number: int,
        budget: Budget,
        observers: dict[int, Observer | None],
        wake: Callable[[], None],
    ) -> None:
        mark = f"\x1e{os.urandom(8).hex()}"
        self.request = json.dumps({"code": code, "number": number, "end": mark}).encode() + b"\n"
        self.budget = budget
        self.data = {stream: bytearray() for stream in (1, 2, REPLIES)}
        self.error: Exception | None = None
        self.has_gap = False
        self._number = number
        self._mark = mark.encode()
        self._observers = {
            n: system.with_our_signal_mask(o) for n, o in observers.items() if o is not None
        }
        self._wake = wake
        self._held = dict.fromkeys((1, 2), b"")
        self._open = set(self.data)

    @property
    def is_answered(self) -> bool:
        return not self._open

    @property
    def has_flooded(self) -> bool:
        return len(self.data[REPLIES]) > _LARGEST_REPLY

    def take(self, stream: int, chunk: bytes) -> bytes:
        """Returns the part that came after this call's end."""
        if stream not in self._open:
            return chunk
        if stream == REPLIES:
            own, is_last, later = chunk.partition(b"\n")
            if not self.has_flooded:
                self.data[stream] += own
        else:
            own, is_last, later = (self._held[stream] + chunk).partition(self._mark)
            start = own.rfind(self._mark[:1], -len(self._mark))
            may_be_mark = not is_last and start >= 0 and self._mark.startswith(own[start:])
            own, self._held[stream] = (own[:start], own[start:]) if may_be_mark else (own, b"")
            self._keep(stream, own[: self.budget.take(len(own))])
        if is_last:
            self._open.discard(stream)
        if self.is_answered or self.has_flooded or self.error or self.budget.exceeded:
            self._wake()
        return later

    def begin_with(self, stream: int, earlier: bytes, has_gap: bool) -> None:
        """Add what was written since the last call."""
        self.has_gap |= has_gap
        self._keep(stream, earlier[: self.budget.take(len(earlier))])

    def _keep(self, stream: int, data: bytes) -> None:
        self.data[stream] += data
        if data and stream in self._observers and not self.error:
            try:
                self._observers[stream](data)
            except Exception as error:
                self.error = error

    def reply(self) -> dict[str, Any]:
        """The fields of a result. Raises ValueError."""
        try:
            reply = parse_json(self.data[REPLIES])
            fields = {"exit_code": reply.get("exit_code", 0) & 255, "display": reply.get("display")}
            if not isinstance(fields["display"], str | None):
                raise ValueError
            fields |= self._artifacts(reply.get("artifacts", [])[:_MOST_ARTIFACTS])
        except (AttributeError, TypeError, LookupError):
            raise ValueError from None
        try:
            return fields | {"value": parse_json(reply["value"]), "has_value": True}
        except (KeyError, AttributeError, ValueError):
            return fields

    def _artifacts(self, listed: list[Any]) -> dict[str, Any]:
        kept, refused = [], []
        for position, (kind, text) in enumerate(listed, 1):
            name = f"call-{self._number}-{position}.{_ENDINGS[kind]}"
            if text is None:
                refused.append({"name": name, "reason": _NO_ROOM})
            else:
                content = base64.b64decode(text)
                kept.append(Artifact(name, kind, len(content), content))
        return {"artifacts": kept, "refused_artifacts": refused}
