"""What a session writes to one stream while no call is there to take it."""

from .._config.units import MIB

_LARGEST = MIB // 4
_GAP = b"\n[%d bytes of the output between calls were dropped]\n"
_GAP_ROOM = len(_GAP) + 20


class Backlog:
    """Keeps the start and the end of any amount, so the writer never has to wait."""

    def __init__(self, max_output: int | None) -> None:
        # The two streams together leave the next call half of its limit.
        self._room = _LARGEST if max_output is None else min(_LARGEST, max_output // 4)
        self._data = bytearray()
        self._count = 0

    def add(self, chunk: bytes) -> None:
        self._count += len(chunk)
        self._data += chunk
        if (excess := len(self._data) - self._room) > 0:
            del self._data[self._room // 2 : self._room // 2 + excess]

    def take(self) -> tuple[bytes, bool]:
        """Empties it. The flag says whether some was dropped."""
        data, count = bytes(self._data), self._count
        self._data, self._count = bytearray(), 0
        if count == len(data):
            return data, False
        kept = (self._room - _GAP_ROOM) // 2
        if kept <= 0:
            return data[: self._room // 2], True
        return data[:kept] + _GAP % (count - 2 * kept) + data[-kept:], True
