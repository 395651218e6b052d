"""The name server inside. It asks nobody: each allowed name gets a loopback address of its own."""

import time

from .._wire import layout

_HEADER = 12
_FORMAT_ERROR, _FAILURE, _NO_SUCH_NAME, _NOT_IMPLEMENTED = 1, 2, 3, 4
_ADDRESS_QUESTION = b"\0\1\0\1"  # Type A, class IN.
# The name in the question, its type and class, a minute to live, and four bytes.
_ADDRESS_ANSWER = b"\xc0\x0c" + _ADDRESS_QUESTION + b"\0\0\0\x3c\0\4"
_NAME_BYTES = b"abcdefghijklmnopqrstuvwxyz0123456789-_"
_LONGEST_LABEL, _LONGEST_NAME = 63, 253
MOST_NAMES, _MOST_REFUSED = 65534, 100
# No rule would help with these.
_NOBODYS = (b".arpa", b".invalid", b".localhost", b".sandbox")


class Resolver:
    """A pattern is a name, `*.name` or `*`. The host checks each connection again."""

    def __init__(self, patterns: list[bytes]) -> None:
        self.allow(patterns)
        # The latest names that were refused, each with the time.
        self._refused: dict[bytes, float] = {}
        self._addresses: dict[bytes, bytes] = {}
        self.names: dict[bytes, bytes] = {}

    def allow(self, patterns: list[bytes]) -> None:
        self._patterns = set(patterns)
        self._endings = tuple(pattern[1:] for pattern in patterns if pattern.startswith(b"*"))

    def take_refused(self) -> bytes:
        """A line for each, with its age in milliseconds."""
        refused, self._refused, now = self._refused, {}, time.monotonic()
        return b"".join(b"%d %s\n" % ((now - refused[name]) * 1000, name) for name in refused)

    def _note_refusal(self, name: bytes) -> None:
        self._refused.pop(name, None)
        if not (b"." + name).endswith(_NOBODYS):
            self._refused[name] = time.monotonic()
        if len(self._refused) > _MOST_REFUSED:
            del self._refused[next(iter(self._refused))]

    def answer(self, query: bytes) -> bytes | None:
        if len(query) < _HEADER or query[2] & 0x80:
            return None
        if query[2] & 0x78:
            return _reply(query, _NOT_IMPLEMENTED)
        labels, end = _labels(query)
        if labels is None or query[4:6] != b"\0\1" or len(query) < end + 4:
            return _reply(query, _FORMAT_ERROR)
        question, name = query[_HEADER : end + 4], b".".join(labels)
        is_plain = name and not any(label.strip(_NAME_BYTES) for label in labels)
        if not is_plain or not (name in self._patterns or name.endswith(self._endings)):
            if is_plain:
                self._note_refusal(name)
            return _reply(query, _NO_SUCH_NAME, question)
        if not question.endswith(_ADDRESS_QUESTION):
            return _reply(query, 0, question)
        if name not in self._addresses:
            if len(self.names) >= MOST_NAMES:
                return _reply(query, _FAILURE, question)
            address = layout.NAMES_NETWORK + (len(self.names) + 1).to_bytes(2, "big")
            self._addresses[name], self.names[address] = address, name
        return _reply(query, 0, question, _ADDRESS_ANSWER + self._addresses[name])


def _labels(query: bytes) -> tuple[list[bytes] | None, int]:
    """Those of the question's name, and where it ends. A question has no use for compression."""
    labels: list[bytes] = []
    position = _HEADER
    while position < len(query) and position - _HEADER <= _LONGEST_NAME + 1:
        length = query[position]
        if not length:
            return labels, position + 1
        if length > _LONGEST_LABEL:
            break
        labels.append(query[position + 1 : position + 1 + length].lower())
        position += 1 + length
    return None, 0


def _reply(query: bytes, code: int, question: bytes = b"", answer: bytes = b"") -> bytes:
    flags = bytes([0x84 | query[2] & 0x79, 0x80 | code])  # Authoritative; recursion is available.
    counts = bytes([0, bool(question), 0, bool(answer), 0, 0, 0, 0])
    return query[:2] + flags + counts + question + answer
